/* Finds NumPy's types, and allocates a call's results through its C interface. */
#include "python/arrays.h"

struct numpy_types armnorm_numpy;

/* PyArray_NewFromDescr, which takes over the reference to the dtype. */
enum { NEW_FROM_DESCR = 94 }; /* its place in the table of NumPy 1 and 2 */
static PyObject *(*new_from_descr)(PyTypeObject *type, PyObject *dtype, int rank,
                                   const Py_ssize_t *shape, const Py_ssize_t *strides, void *data,
                                   int flags, PyObject *parent);

/* The reference is kept for good. */
static void *imported(const char *module_name, const char *name) {
    PyObject *module = PyImport_ImportModule(module_name), *value = attribute_or_null(module, name);
    Py_XDECREF(module);
    return value;
}

bool armnorm_import_numpy(void) {
    armnorm_numpy = (struct numpy_types){imported("numpy", "ndarray"), imported("numpy", "integer"),
                                         imported("numpy", "floating")};
    PyObject *capsule = imported("numpy._core._multiarray_umath", "_ARRAY_API");
    if (!capsule) capsule = imported("numpy.core._multiarray_umath", "_ARRAY_API"); /* NumPy 1 */
    if (!PyCapsule_IsValid(capsule, NULL)) return false;
    void **table = PyCapsule_GetPointer(capsule, NULL);
    new_from_descr = (__typeof__(new_from_descr))table[NEW_FROM_DESCR];
    return true;
}

/* result_specs(arrays): two items for each, its dtype and its shape and strides as bytes. */
PyObject *armnorm_python_result_specs(PyObject *Py_UNUSED(module), PyObject *arrays) {
    PyObject *specs = PyTuple_New(2 * PyTuple_Size(arrays));
    for (Py_ssize_t i = 0; specs && i < Py_SIZE(arrays); i++) {
        const struct numpy_array *array = (const void *)PyTuple_GetItem(arrays, i);
        Py_ssize_t words[2 * ARMNORM_MAX_AXES];
        for (int a = 0; a < array->rank; a++) {
            words[a] = array->shape[a];
            words[array->rank + a] = array->strides[a];
        }
        PyObject *sizes = PyBytes_FromStringAndSize((char *)words, 2 * array->rank * sizeof *words);
        PyTuple_SetItem(specs, 2 * i, Py_NewRef((PyObject *)array->dtype));
        if (!sizes || PyTuple_SetItem(specs, 2 * i + 1, sizes)) Py_CLEAR(specs);
    }
    return specs;
}

static PyObject *result(PyObject *specs, Py_ssize_t index, PyObject *given) {
    if (given != Py_None) return Py_NewRef(given);
    PyObject *dtype = PyTuple_GetItem(specs, 2 * index);
    PyObject *sizes = PyTuple_GetItem(specs, 2 * index + 1);
    const Py_ssize_t *shape = (const void *)PyBytes_AsString(sizes);
    int rank = (int)((size_t)Py_SIZE(sizes) / (2 * sizeof *shape));
    return new_from_descr(armnorm_numpy.ndarray, Py_NewRef(dtype), rank, shape, shape + rank, NULL,
                          0, NULL);
}

/* new_results(specs, out, sum_out): y alone, or a tuple of y and the other results. The first two
 * are `out` and `sum_out` unless those are None. */
PyObject *armnorm_python_new_results(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                                     Py_ssize_t count) {
    if (count != 3) return PyErr_Format(PyExc_TypeError, "new_results takes 3 arguments");
    PyObject *specs = arguments[0], *const *given = arguments + 1;
    Py_ssize_t wanted = Py_SIZE(specs) / 2;
    if (wanted == 1) return result(specs, 0, given[0]);
    PyObject *results = PyTuple_New(wanted);
    for (Py_ssize_t i = 0; results && i < wanted; i++) {
        PyObject *array = result(specs, i, i < 2 ? given[i] : Py_None);
        if (!array || PyTuple_SetItem(results, i, array)) Py_CLEAR(results);
    }
    return results;
}
