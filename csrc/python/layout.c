/* The key under which a call's plan is cached: all that the checks look at, as bytes. Each item in
 * it starts with a word that says what it is, and so how many words follow. */
#include "python/arrays.h"

#include <string.h>

enum {
    OPTION_WORDS = 2 * ARMNORM_MAX_AXES,
    ARRAY_WORDS = 3 + 2 * ARMNORM_MAX_AXES,
    MAX_ARRAYS = 6,
    OUTPUT_PLACES = 1 << 3 | 1 << 5, /* `out` and `sum_out` */
};

struct key {
    intptr_t *end, *limit; /* the limit is for the options */
    bool check_storage;
};

/* ---- Options ---- */

static bool put_name(struct key *key, PyObject *name) {
    Py_ssize_t size;
    const char *text = PyUnicode_AsUTF8AndSize(name, &size);
    if (!text) PyErr_Clear();
    Py_ssize_t words = text ? size / (Py_ssize_t)sizeof *key->end + 1 : 0;
    if (!text || key->limit - key->end <= words) return false;
    *key->end++ = size;
    key->end[words - 1] = 0;
    memcpy(key->end, text, (size_t)size);
    key->end += words;
    return true;
}

/* An option counts with its exact type: 1, 1.0 and True are three things to the checks. */
static bool put_option(struct key *key, PyObject *option) {
    if (key->limit - key->end < 3) return false;
    *key->end++ = (intptr_t)Py_TYPE(option);
    if (option == Py_None) return true;
    if (PyTuple_CheckExact(option) || PyList_CheckExact(option)) {
        bool list = PyList_CheckExact(option);
        Py_ssize_t count = *key->end++ = Py_SIZE(option);
        for (Py_ssize_t i = 0; i < count; i++)
            if (!put_option(key, (list ? PyList_GetItem : PyTuple_GetItem)(option, i)))
                return false;
        return true;
    }
    if (PyLong_CheckExact(option) || PyBool_Check(option) ||
        is_scalar(option, armnorm_numpy.integer)) {
        long value = *key->end++ = PyLong_AsLong(option);
        if (value != -1 || !PyErr_Occurred()) return true;
        PyErr_Clear();
        return false;
    }
    if (PyUnicode_Check(option)) return put_name(key, option);
    if (!PyFloat_CheckExact(option) && !is_scalar(option, armnorm_numpy.floating)) return false;
    memcpy(key->end, &(double){PyFloat_AsDouble(option)}, sizeof(double));
    key->end += sizeof(double) / sizeof *key->end;
    return true;
}

/* ---- Strides ----
 *
 * The strides of a slice such as h[:, -1:] grow with h, but the checks and the memory order of the
 * results depend only on how the strides compare. So the key holds that pattern, and plan.c adapts
 * a plan to the strides of each call. */

enum { LARGEST_ELEMENT = 8 }; /* in bytes */

static bool is_c_order(int rank, const Py_ssize_t *shape, const Py_ssize_t *strides) {
    for (int a = 1; a < rank; a++)
        if (strides[a - 1] != shape[a] * strides[a]) return false;
    return !rank || (size_t)strides[rank - 1] <= LARGEST_ELEMENT;
}

static size_t magnitude(Py_ssize_t stride) { return stride < 0 ? -(size_t)stride : (size_t)stride; }

/* Gives each axis a word that says how many strides exceed its own, and how many reach or exceed
 * its extent. Returns false if two axes interleave, since only their exact strides then tell
 * whether the array overlaps itself. */
static bool find_pattern(int rank, const Py_ssize_t *shape, const Py_ssize_t *strides,
                         intptr_t *words) {
    for (int a = 0; a < rank; a++) {
        size_t own = magnitude(strides[a]), extent = own * (size_t)shape[a];
        intptr_t word = own <= LARGEST_ELEMENT ? (intptr_t)own : LARGEST_ELEMENT + 1;
        for (int b = 0; b < rank; b++) {
            size_t other = magnitude(strides[b]);
            if (b != a && shape[b] > 1 && own <= other && other < extent && shape[a] > 1)
                return false;
            word += (other > own) << 8 | (other >= extent) << 15 | (other > extent) << 22;
        }
        words[a] = word | (strides[a] < 0) << 4 | (shape[a] == 1) << 5;
    }
    return true;
}

/* stride_pattern(tensor): the pattern alone, without the lengths; or else the strides. */
PyObject *armnorm_python_stride_pattern(PyObject *module, PyObject *object) {
    struct tensor tensor;
    intptr_t words[ARMNORM_MAX_AXES];
    if (!armnorm_read_tensor(object, &tensor, false)) Py_RETURN_NONE;
    if (!find_pattern(tensor.rank, tensor.shape, tensor.strides, words))
        return armnorm_python_patch_layout(module, (PyObject *[]){Py_None, Py_None, object}, 3);
    return PyBytes_FromStringAndSize((char *)words, tensor.rank * (Py_ssize_t)sizeof *words);
}

/* ---- Arrays ---- */

static inline void put_axes(struct key *key, intptr_t flags, intptr_t type, int rank,
                            const Py_ssize_t *shape, const Py_ssize_t *strides) {
    intptr_t *word = key->end, *stride_words = word + 2 + rank;
    bool patterned =
        !is_c_order(rank, shape, strides) && find_pattern(rank, shape, strides, stride_words);
    word[0] = rank << 16 | patterned << 15 | flags;
    word[1] = type;
    for (int a = 0; a < rank; a++) {
        word[2 + a] = shape[a];
        if (!patterned) stride_words[a] = strides[a];
    }
    key->end = stride_words + rank;
}

static bool put_tensor(struct key *key, PyObject *object, bool is_output) {
    struct tensor tensor;
    if (!armnorm_read_tensor(object, &tensor, key->check_storage) ||
        (is_output && !tensor.writable))
        return false;
    uintptr_t type = (uintptr_t)tensor.type.lanes << 16 | tensor.type.kind << 8 | tensor.type.bits;
    put_axes(key, 0, (intptr_t)type, tensor.rank, tensor.shape, tensor.strides);
    return true;
}

static bool put_array(struct key *key, PyObject *object, bool is_output) {
    *key->end++ = (intptr_t)Py_TYPE(object);
    if (object == Py_None) return true;
    const struct numpy_array *array = as_numpy(object);
    if (!array) return is_real_scalar(object) || put_tensor(key, object, is_output);
    put_axes(key, (array->flags & NUMPY_WRITABLE) | array->dtype->byte_order,
             (intptr_t)array->dtype->scalar, array->rank, array->shape, array->strides);
    return true;
}

static PyObject *layout(PyObject *const *arguments, Py_ssize_t count, bool check_storage) {
    intptr_t words[OPTION_WORDS + MAX_ARRAYS * ARRAY_WORDS];
    struct key key = {words, words + OPTION_WORDS, check_storage};
    if (count < 2 || count > 2 + MAX_ARRAYS)
        return PyErr_Format(PyExc_TypeError, "layout takes 2 to %d arguments", 2 + MAX_ARRAYS);
    *key.end++ = (intptr_t)arguments[0];
    if (!put_option(&key, arguments[1])) Py_RETURN_NONE;
    for (Py_ssize_t i = 0; i < count - 2; i++)
        if (!put_array(&key, arguments[2 + i], OUTPUT_PLACES >> i & 1)) Py_RETURN_NONE;
    return PyBytes_FromStringAndSize((char *)words, (char *)key.end - (char *)words);
}

/* layout(describe, options, x, weight, bias, out, other, sum_out): the key, or None if an
 * argument must be converted first. The last arrays may be left out. `describe` and the arrays'
 * classes count by address, so whoever keeps the key must keep them alive. */
PyObject *armnorm_python_layout(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                                Py_ssize_t count) {
    return layout(arguments, count, true);
}

/* The same for the torch patch. It trusts a storage's size, as the forward that it replaces does.
 */
PyObject *armnorm_python_patch_layout(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                                      Py_ssize_t count) {
    return layout(arguments, count, false);
}
