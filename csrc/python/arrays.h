/* What each call needs to know of its arrays, read straight from NumPy's objects or through DLPack.
 * Asking NumPy, the buffer protocol or cffi would cost more than normalising a row. */
#pragma once

#undef Py_LIMITED_API
#define Py_LIMITED_API 0x030A0000
#include <Python.h>
#include <stdbool.h>

#include "armnorm.h"

/* Python 3.12's Py_RETURN_NONE takes no reference, so a wheel built there would crash on 3.11. */
#undef Py_RETURN_NONE
#define Py_RETURN_NONE return Py_NewRef(Py_None)

static inline PyObject *attribute_or_null(PyObject *object, const char *name) {
    PyObject *value = object ? PyObject_GetAttrString(object, name) : NULL;
    if (!value) PyErr_Clear();
    return value;
}

/* ---- numpy.c ---- */

/* The first fields of NumPy's objects, which are the same in NumPy 1 and 2. Its headers would make
 * NumPy a build dependency; _native.py tests these on import instead. */
struct numpy_dtype {
    PyObject head;
    PyTypeObject *scalar;
    char kind, code, byte_order;
};

struct numpy_array {
    PyObject head;
    char *data;
    int rank;
    Py_ssize_t *shape, *strides;
    PyObject *base;
    struct numpy_dtype *dtype;
    int flags;
};

enum { NUMPY_C_CONTIGUOUS = 1, NUMPY_WRITABLE = 0x400 };

extern struct numpy_types {
    PyTypeObject *ndarray, *integer, *floating;
} armnorm_numpy;

bool armnorm_import_numpy(void);

static inline const struct numpy_array *as_numpy(PyObject *object) {
    return PyObject_TypeCheck(object, armnorm_numpy.ndarray) ? (const void *)object : NULL;
}

/* Whether this is one of NumPy's own scalars of a kind. Its value follows the object's head. */
static inline bool is_scalar(PyObject *object, PyTypeObject *kind) {
    return !(PyType_GetFlags(Py_TYPE(object)) & Py_TPFLAGS_HEAPTYPE) &&
           PyObject_TypeCheck(object, kind);
}

static inline bool is_real_scalar(PyObject *object) {
    return is_scalar(object, armnorm_numpy.floating) || is_scalar(object, armnorm_numpy.integer);
}

/* ---- dlpack.c ---- */

struct dlpack_type {
    uint8_t kind, bits;
    uint16_t lanes;
};

struct tensor {
    char *data;
    bool writable;
    struct dlpack_type type;
    int rank;
    Py_ssize_t shape[ARMNORM_MAX_AXES], strides[ARMNORM_MAX_AXES]; /* in bytes, as NumPy's */
};

/* Reads a DLPack capsule, a torch tensor, or an object whose type has DLPack's table of C
 * functions. Returns false, with no exception set, for all else, and unless the values lie in the
 * CPU's memory. `check_storage` also refuses a torch tensor whose storage has been shrunk. */
bool armnorm_read_tensor(PyObject *object, struct tensor *tensor, bool check_storage);

/* These take a tensor that has been read in this call, so its values are known to be there. */
bool armnorm_reread_tensor(PyObject *object, struct tensor *tensor);
bool armnorm_tensor_address(PyObject *object, char **address);

/* ---- The module's functions. Each is described where it is defined. ---- */

typedef PyObject *fast_function(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
fast_function armnorm_python_layout, armnorm_python_patch_layout, armnorm_python_new_results,
    armnorm_python_bind;
PyObject *armnorm_python_result_specs(PyObject *module, PyObject *arrays);
PyObject *armnorm_python_stride_pattern(PyObject *module, PyObject *tensor);
PyObject *armnorm_python_plan(PyObject *module, PyObject *arguments);
PyObject *armnorm_python_tensor(PyObject *module, PyObject *object);
