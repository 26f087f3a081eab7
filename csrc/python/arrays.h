/* What each call needs to know of its arrays, read straight from NumPy's objects or through DLPack.
 * Asking NumPy, the buffer protocol or cffi would cost more than normalising a row. */
#pragma once

#include <pyconfig.h>
#ifndef Py_GIL_DISABLED /* free-threaded Python has no stable ABI */
#undef Py_LIMITED_API
#define Py_LIMITED_API 0x030A0000
#endif
#define PY_SSIZE_T_CLEAN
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

/* An array of any library. */
struct view {
    char *data;
    bool writable;
    intptr_t type; /* tells the element types of one library apart */
    char byte_order;
    int rank;
    const Py_ssize_t *shape, *strides;        /* the strides are in bytes */
    Py_ssize_t storage[2 * ARMNORM_MAX_AXES]; /* for those two, if the array has them otherwise */
};

/* ---- numpy.c ---- */

/* The first fields of NumPy's objects, which are the same in NumPy 1 and 2. native.py tests them on
 * import. NumPy's headers would make NumPy a build dependency, which has no wheel for armv7l, and
 * each cross build would need a copy of them that is configured for its target. */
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

enum { NUMPY_WRITABLE = 0x400 };

extern struct numpy_api {
    PyTypeObject *ndarray, *dtype, *integer, *floating;
    /* PyArray_NewFromDescr, which takes over the reference to the dtype. */
    PyObject *(*new_array)(PyTypeObject *type, PyObject *dtype, int rank, const Py_ssize_t *shape,
                           const Py_ssize_t *strides, void *data, int flags, PyObject *parent);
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

/* ---- dlpack.c ---- */

/* The checks that cost a call of torch each. A patched module goes without them: it trusts a
 * storage's size as its own forward does, and it has looked for gradients already. */
enum tensor_checks { TRUST_TENSORS, CHECK_STORAGE_AND_GRADIENTS };

/* Reads a DLPack capsule, a torch tensor, or an object whose type has DLPack's table of C
 * functions. Returns false, with no exception set, for anything else, for values that do not lie
 * in the CPU's memory, and for a tensor that fails the checks. */
bool armnorm_read_tensor(PyObject *object, struct view *view, enum tensor_checks checks);

/* For a tensor that has just been allocated, and so needs no checks. */
bool armnorm_tensor_address(PyObject *object, char **address);

PyObject *armnorm_python_tensor(PyObject *module, PyObject *object);

/* Reads an array, a NumPy scalar or a tensor. Returns false if Python must convert it first. */
static inline bool read_view(PyObject *object, struct view *view, enum tensor_checks checks) {
    const struct numpy_array *array = as_numpy(object);
    if (array) {
        view->data = array->data;
        view->writable = array->flags & NUMPY_WRITABLE;
        view->type = (intptr_t)array->dtype->scalar;
        view->byte_order = array->dtype->byte_order;
        view->rank = array->rank;
        view->shape = array->shape;
        view->strides = array->strides;
        return true;
    }
    if (is_scalar(object, armnorm_numpy.floating) || is_scalar(object, armnorm_numpy.integer)) {
        view->data = (char *)(object + 1);
        view->writable = false;
        view->type = view->byte_order = view->rank = 0; /* the scalar's class says its type */
        view->shape = view->strides = view->storage;
        return true;
    }
    return armnorm_read_tensor(object, view, checks);
}
