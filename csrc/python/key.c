/* The key under which a prepared call is cached: all that the checks look at, as bytes. Each item
 * in it starts with a word that says what the item is, and so how many words follow.
 *
 * `describe`, the classes and the arrays' names count by their addresses. So whoever keeps a key
 * must keep those objects alive. */
#include "python/call.h"

#include <string.h>

enum { OPTION_WORDS = 3 * ARMNORM_MAX_AXES, ARRAY_WORDS = 4 + 2 * ARMNORM_MAX_AXES };

/* ---- Options ----
 *
 * Each function appends to the key at `end`, and returns the new end. It returns NULL for a value
 * that it does not know, or that would take the key beyond `limit`. */

static intptr_t *put_option(intptr_t *end, const intptr_t *limit, PyObject *option);

static intptr_t *put_text(intptr_t *end, const intptr_t *limit, PyObject *option) {
    Py_ssize_t size;
    const char *text = PyUnicode_AsUTF8AndSize(option, &size);
    if (!text) return NULL;
    Py_ssize_t words = size / (Py_ssize_t)sizeof *end + 1;
    if (limit - end <= words) return NULL;
    end[0] = size;
    end[words] = 0;
    memcpy(end + 1, text, (size_t)size);
    return end + 1 + words;
}

static intptr_t *put_sequence(intptr_t *end, const intptr_t *limit, PyObject *option) {
    PyObject *items = PySequence_Tuple(option); /* another thread may change a list */
    if (!items) return NULL;
    *end++ = Py_SIZE(items);
    for (Py_ssize_t i = 0; end && i < Py_SIZE(items); i++)
        end = put_option(end, limit, PyTuple_GetItem(items, i));
    Py_DECREF(items);
    return end;
}

/* An option counts with its exact class, since 1, 1.0 and True are three things to the checks. */
static intptr_t *put_value(intptr_t *end, const intptr_t *limit, PyObject *option) {
    *end++ = (intptr_t)Py_TYPE(option);
    if (PyUnicode_Check(option)) return put_text(end, limit, option);
    if (PyTuple_CheckExact(option) || PyList_CheckExact(option))
        return put_sequence(end, limit, option);
    if (PyLong_CheckExact(option) || is_scalar(option, armnorm_numpy.integer)) {
        *end = PyLong_AsLong(option);
        return *end == -1 && PyErr_Occurred() ? NULL : end + 1;
    }
    if (PyFloat_CheckExact(option) || is_scalar(option, armnorm_numpy.floating)) {
        memcpy(end, &(double){PyFloat_AsDouble(option)}, sizeof(double));
        return end + sizeof(double) / sizeof *end;
    }
    if (Py_IS_TYPE(option, &PyType_Type)) { /* as in dtype=np.float32 */
        *end = (intptr_t)option;
        return end + 1;
    }
    if (!PyObject_TypeCheck(option, armnorm_numpy.dtype)) return NULL;
    const struct numpy_dtype *dtype = (const void *)option;
    end[0] = (intptr_t)dtype->scalar;
    end[1] = dtype->byte_order;
    return end + 2;
}

static inline intptr_t *put_option(intptr_t *end, const intptr_t *limit, PyObject *option) {
    if (limit - end < 3) return NULL;
    if (option != Py_None && !PyBool_Check(option)) return put_value(end, limit, option);
    *end = (intptr_t)option;
    return end + 1;
}

/* ---- Strides ----
 *
 * The strides of a slice such as h[:, -1:] grow with h, so a language model would bring new ones
 * for each token. But the checks and the results' memory order depend only on how the strides
 * compare with one another. So the key holds those comparisons, which we call the pattern, and
 * bind.c adapts the plan to the strides of each call. */

enum { LARGEST_ELEMENT = 8 }; /* in bytes */

/* The last stride, if it is small and the others follow from it in C order. Otherwise 0. */
static inline intptr_t c_order_step(const struct view *view) {
    for (int a = 1; a < view->rank; a++)
        if (view->strides[a - 1] != view->shape[a] * view->strides[a]) return 0;
    Py_ssize_t step = view->rank ? view->strides[view->rank - 1] : 1;
    return (size_t)step <= LARGEST_ELEMENT ? step : 0;
}

static size_t magnitude(Py_ssize_t stride) { return stride < 0 ? -(size_t)stride : (size_t)stride; }

/* What the pattern says of one axis. An axis's extent is its stride times its length. */
union axis_pattern {
    struct {
        unsigned small_stride : 4; /* in bytes, or LARGEST_ELEMENT + 1 for any larger stride */
        unsigned is_reversed : 1, has_one_element : 1;
        unsigned larger_strides : 7;  /* how many axes lie outside this one in memory */
        unsigned at_least_extent : 7; /* how many step over the whole of it */
        unsigned beyond_extent : 7;   /* how many leave a gap after it */
    };
    intptr_t word;
};

/* Writes a word for each axis. Returns false if two axes interleave, since only their exact strides
 * then tell whether the array overlaps itself. */
static bool find_pattern(const struct view *view, intptr_t *words) {
    for (int a = 0; a < view->rank; a++) {
        size_t own = magnitude(view->strides[a]), extent = own * (size_t)view->shape[a];
        unsigned larger_strides = 0, at_least_extent = 0, beyond_extent = 0;
        for (int b = 0; b < view->rank; b++) {
            size_t other = magnitude(view->strides[b]);
            bool both_step = b != a && view->shape[a] > 1 && view->shape[b] > 1;
            if (both_step && own <= other && other < extent) return false;
            larger_strides += other > own;
            at_least_extent += other >= extent;
            beyond_extent += other > extent;
        }
        union axis_pattern pattern = {.word = 0};
        pattern.small_stride = smaller(own, LARGEST_ELEMENT + 1);
        pattern.is_reversed = view->strides[a] < 0;
        pattern.has_one_element = view->shape[a] == 1;
        pattern.larger_strides = larger_strides;
        pattern.at_least_extent = at_least_extent;
        pattern.beyond_extent = beyond_extent;
        words[a] = pattern.word;
    }
    return true;
}

/* ---- Arrays ---- */

/* An array in C order needs no word for its strides, which saves hashing them. */
static inline intptr_t *put_view(intptr_t *end, const struct view *view) {
    intptr_t *shape = end + 2, *strides = shape + view->rank, step = c_order_step(view);
    bool has_pattern = !step && find_pattern(view, strides);
    end[0] =
        view->rank << 16 | step << 10 | has_pattern << 9 | view->writable << 8 | view->byte_order;
    end[1] = view->type;
    for (int a = 0; a < view->rank; a++) shape[a] = view->shape[a];
    if (step) return strides;
    if (!has_pattern) memcpy(strides, view->strides, (size_t)view->rank * sizeof *strides);
    return strides + view->rank;
}

static PyObject *as_bytes(const intptr_t *words, const intptr_t *end) {
    return PyBytes_FromStringAndSize((const char *)words, (end - words) * (Py_ssize_t)sizeof *end);
}

PyObject *armnorm_make_key(const struct arguments *arguments, enum tensor_checks checks,
                           struct view views[]) {
    intptr_t words[OPTION_WORDS + ROLES * ARRAY_WORDS], *end = words;
    *end++ = (intptr_t)arguments->describe;
    for (Py_ssize_t i = 0; end && i < arguments->option_count; i++)
        end = put_option(end, words + OPTION_WORDS, arguments->options[i]);
    if (!end) {
        PyErr_Clear();
        Py_RETURN_NONE;
    }
    for (Py_ssize_t i = 0; i < arguments->array_count; i++) {
        PyObject *array = arguments->arrays[i];
        if (array == Py_None) {
            *end++ = 0;
            continue;
        }
        if (!read_view(array, &views[i], checks)) Py_RETURN_NONE;
        *end++ = (intptr_t)PyTuple_GetItem(arguments->array_names, i);
        *end++ = (intptr_t)Py_TYPE(array);
        end = put_view(end, &views[i]);
    }
    return as_bytes(words, end);
}

/* stride_pattern(tensor): the pattern of its strides, without the lengths, as bytes. A tensor whose
 * axes interleave gives its exact shape and strides. */
PyObject *armnorm_python_stride_pattern(PyObject *Py_UNUSED(module), PyObject *tensor) {
    struct view view;
    intptr_t words[ARRAY_WORDS];
    if (!armnorm_read_tensor(tensor, &view, TRUST_TENSORS)) Py_RETURN_NONE;
    return as_bytes(words, find_pattern(&view, words) ? words + view.rank : put_view(words, &view));
}
