/* Finds NumPy's types, and the one function of its C interface that is used. */
#include "python/arrays.h"

struct numpy_api armnorm_numpy;

enum { NEW_FROM_DESCR = 94 }; /* its place in the table of functions of NumPy 1 and 2 */

/* The reference is kept for good. */
static void *imported(const char *module_name, const char *name) {
    PyObject *module = PyImport_ImportModule(module_name), *value = attribute_or_null(module, name);
    Py_XDECREF(module);
    return value;
}

bool armnorm_import_numpy(void) {
    PyObject *capsule = imported("numpy._core._multiarray_umath", "_ARRAY_API");
    if (!capsule) capsule = imported("numpy.core._multiarray_umath", "_ARRAY_API"); /* NumPy 1 */
    if (!PyCapsule_IsValid(capsule, NULL)) return false;
    void **functions = PyCapsule_GetPointer(capsule, NULL);
    armnorm_numpy = (struct numpy_api){
        .ndarray = imported("numpy", "ndarray"),
        .dtype = imported("numpy", "dtype"),
        .integer = imported("numpy", "integer"),
        .floating = imported("numpy", "floating"),
        .new_array = (__typeof__(armnorm_numpy.new_array))functions[NEW_FROM_DESCR],
    };
    return true;
}
