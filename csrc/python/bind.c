/* Finds a call's prepared form in the cache, and binds it to the call's arrays. */
#include "python/call.h"

#include <math.h>
#include <string.h>

/* These are set on import, and only read afterwards. */
static PyObject *cache; /* a dict from a key to (capsule, PreparedCall), which prepare.py fills */
static PyTypeObject *miss_type;

bool armnorm_set_up_bind(PyObject *module) {
    static PyStructSequence_Field fields[] = {{"key", NULL},     {"describe", NULL}, {"eps", NULL},
                                              {"options", NULL}, {"arrays", NULL},   {0}};
    static PyStructSequence_Desc miss = {"armnorm._kernels.Miss", NULL, fields, 5};
    return (cache = PyDict_New()) && (miss_type = PyStructSequence_NewType(&miss)) &&
           PyModule_AddObjectRef(module, "cache", cache) == 0;
}

/* Hands the arguments back to Python, with the key under which to cache what it prepares. */
static PyObject *miss(const struct arguments *arguments, PyObject *key) {
    PyObject *options = PyTuple_New(arguments->option_count), *arrays = PyDict_New();
    PyObject *result = options && arrays ? PyStructSequence_New(miss_type) : NULL;
    for (Py_ssize_t i = 0; result && i < arguments->option_count; i++)
        PyTuple_SetItem(options, i, Py_NewRef(arguments->options[i]));
    for (Py_ssize_t i = 0; result && i < arguments->array_count; i++)
        if (PyDict_SetItem(arrays, PyTuple_GetItem(arguments->array_names, i),
                           arguments->arrays[i]))
            Py_CLEAR(result);
    PyObject *fields[] = {key, arguments->describe, arguments->eps, options, arrays};
    for (Py_ssize_t i = 0; result && i < 5; i++)
        PyStructSequence_SetItem(result, i, Py_NewRef(fields[i]));
    Py_XDECREF(options);
    Py_XDECREF(arrays);
    return result;
}

/* ---- The results ---- */

static PyObject *new_result(const struct result *result, char **address) {
    if (!result->allocate) {
        PyObject *array =
            armnorm_numpy.new_array(armnorm_numpy.ndarray, Py_NewRef(result->dtype), result->rank,
                                    result->shape, result->strides, NULL, 0, NULL);
        if (array) *address = ((struct numpy_array *)array)->data;
        return array;
    }
    PyObject *tensor = PyObject_CallNoArgs(result->allocate);
    if (!tensor || armnorm_tensor_address(tensor, address)) return tensor;
    Py_DECREF(tensor);
    return PyErr_Format(PyExc_TypeError, "a new result's memory cannot be read");
}

static PyObject *result_at(Py_ssize_t index, const struct prepared_call *prepared,
                           const struct arguments *arguments, struct call *call) {
    const struct result *result = &prepared->results[index];
    int argument = prepared->argument[result->role];
    if (argument != NEW_ARRAY) return Py_NewRef(arguments->arrays[argument]);
    return new_result(result, &call->data[result->role]);
}

/* y alone, or a tuple of y and the other results. */
static PyObject *make_results(const struct prepared_call *prepared,
                              const struct arguments *arguments, struct call *call) {
    if (prepared->result_count == 1) return result_at(0, prepared, arguments, call);
    PyObject *results = PyTuple_New(prepared->result_count);
    for (Py_ssize_t i = 0; results && i < prepared->result_count; i++) {
        PyObject *array = result_at(i, prepared, arguments, call);
        if (!array || PyTuple_SetItem(results, i, array)) Py_CLEAR(results);
    }
    return results;
}

/* ---- Strided arrays ---- */

/* Gives an array of the job the strides of this call's argument, and returns whether any changed.
 *
 * The job may have split the argument's axes, as it splits channels into groups. So this walks the
 * job's axes from the last, and counts how many elements of the argument one step along each is. */
static bool update_strides(struct stored_job *stored, enum role role, const struct view *view) {
    ptrdiff_t *strides = strides_of(stored, role);
    bool changed = false;
    int axis = view->rank - 1; /* the argument's axis that the job's axis `a` is part of */
    Py_ssize_t step = 1;
    for (size_t a = stored->job.rank; a--;) {
        if (!(stored->own_axes[role] >> a & 1)) continue;
        while (axis > 0 && step >= view->shape[axis]) step /= view->shape[axis--];
        changed |= strides[a] != step * view->strides[axis];
        strides[a] = step * view->strides[axis];
        step *= stored->words[a];
    }
    return changed;
}

/* Plans the job again if its arrays have other strides than they had when it was prepared. */
static bool adapt_plan(const struct prepared_call *prepared, const struct view views[],
                       struct call *call) {
    struct stored_job stored;
    memcpy(&stored, prepared->job, stored_job_size(prepared->job));
    bool changed = false;
    EACH_ROLE(role, prepared->strided)
        changed |= update_strides(&stored, role, &views[prepared->argument[role]]);
    if (!changed) return true;
    call->plan = &call->own_plan;
    return armnorm_plan_stored_job(&stored, &call->own_plan);
}

/* ---- Binding ---- */

static PyObject *as_bytes(const struct call *call) {
    bool has_own_plan = call->plan == &call->own_plan;
    size_t size = offsetof(struct call, own_plan) + (has_own_plan ? plan_size(call->plan) : 0);
    PyObject *bytes = PyBytes_FromStringAndSize((const char *)call, (Py_ssize_t)size);
    if (bytes && has_own_plan) {
        struct call *copy = (void *)PyBytes_AsString(bytes);
        copy->plan = &copy->own_plan;
    }
    return bytes;
}

/* Returns false if an output is not known to be writable. Python can ask its library. */
static bool find_addresses(const struct prepared_call *prepared, const struct view views[],
                           struct call *call) {
    memset(call->data, 0, sizeof call->data);
    EACH_ROLE(role, prepared->plan->present) {
        if (prepared->argument[role] == NEW_ARRAY) continue;
        const struct view *view = &views[prepared->argument[role]];
        if (BIT(role) & OUTPUTS && !view->writable) return false;
        call->data[role] = view->data;
    }
    return true;
}

/* The runtime lets y replace the total, but a caller from Python wants both. */
static bool might_overlap(const struct call *call) {
    return armnorm_overlaps(call->plan, call->data) || call->data[Y] == call->data[TOTAL];
}

static PyObject *bind_prepared(PyObject *entry, const struct arguments *arguments, double eps,
                               const struct view views[]) {
    const struct prepared_call *prepared = PyCapsule_GetPointer(PyTuple_GetItem(entry, 0), NULL);
    if (!prepared) return NULL;

    struct call call;
    call.plan = prepared->plan;
    call.eps = prepared->eps ? prepared->eps : eps;
    if (!find_addresses(prepared, views, &call)) return miss(arguments, Py_None);
    if (prepared->strided && !adapt_plan(prepared, views, &call)) return NULL;
    PyObject *results = make_results(prepared, arguments, &call);
    if (!results) return NULL;
    if (might_overlap(&call)) {
        Py_DECREF(results);
        return miss(arguments, Py_None);
    }
    PyObject *bytes = as_bytes(&call);
    PyObject *bound = bytes ? PyTuple_Pack(3, PyTuple_GetItem(entry, 1), bytes, results) : NULL;
    Py_XDECREF(bytes);
    Py_DECREF(results);
    return bound;
}

/* eps is not in the key, since a program may change it with every call. Returns NaN for a kind of
 * number that Python must convert. */
static double read_eps(PyObject *eps) {
    if (!PyFloat_CheckExact(eps) && !PyLong_CheckExact(eps) &&
        !is_scalar(eps, armnorm_numpy.floating))
        return NAN;
    double value = PyFloat_AsDouble(eps);
    if (value == -1) PyErr_Clear(); /* an integer too large for a double */
    return value + 0.0;             /* not -0.0 */
}

static PyObject *bind(PyObject *const *values, Py_ssize_t count, PyObject *names,
                      enum tensor_checks checks) {
    if (count < 2 || !names || Py_SIZE(names) > ROLES)
        return PyErr_Format(PyExc_TypeError, "bind takes describe, eps, options and arrays");
    struct arguments arguments = {.describe = values[0],
                                  .eps = values[1],
                                  .options = values + 2,
                                  .option_count = count - 2,
                                  .arrays = values + count,
                                  .array_count = Py_SIZE(names),
                                  .array_names = names};
    double eps = read_eps(arguments.eps);
    if (!(eps >= 0 && eps < INFINITY)) return miss(&arguments, Py_None);

    struct view views[ROLES];
    PyObject *key = armnorm_make_key(&arguments, checks, views);
    if (!key) return NULL;
    /* This takes a reference, since another thread may drop the entry at any time. */
    PyObject *entry = key == Py_None ? NULL : PyObject_GetItem(cache, key);
    if (!entry) PyErr_Clear();
    PyObject *bound = entry ? bind_prepared(entry, &arguments, eps, views) : miss(&arguments, key);
    Py_XDECREF(entry);
    Py_DECREF(key);
    return bound;
}

/* bind(describe, eps, *options, **arrays) returns the tuple (PreparedCall, call, results).
 *
 * It returns a Miss if Python must act first. The Miss has a key if the call only needs to be
 * prepared. Its key is None if an argument must be converted, or if the arrays might overlap. */
PyObject *armnorm_python_bind(PyObject *Py_UNUSED(module), PyObject *const *values,
                              Py_ssize_t count, PyObject *names) {
    return bind(values, count, names, CHECK_STORAGE_AND_GRADIENTS);
}

PyObject *armnorm_python_bind_trusted(PyObject *Py_UNUSED(module), PyObject *const *values,
                                      Py_ssize_t count, PyObject *names) {
    return bind(values, count, names, TRUST_TENSORS);
}
