/* Makes the plans that Python caches, binds one to a call's arrays, and runs it. */
#include "python/arrays.h"

#include <string.h>

#include "python/binding.h"
#include "python/threads.h"
#include "runtime/plan.h"

/* A job without its addresses. */
struct job_layout {
    struct armnorm_job job;
    uint64_t own_axes[ROLES]; /* for each array, the axes along which it is not broadcast */
    ptrdiff_t words[(1 + ROLES) * ARMNORM_MAX_AXES]; /* `rank` for the shape, and for each role */
};

/* What plan() returns. The plan is cut off after its last axis. If the key leaves the strides of
 * some arrays open (see layout.c), the job's layout follows, likewise cut off. */
struct cached_plan {
    unsigned strided; /* the roles of those arrays */
    struct plan plan;
};

/* What bind() returns. The plan is the cached one, or else the one that follows here. */
struct call {
    const struct plan *plan;
    char *data[ROLES];
    struct plan adapted;
};

static ptrdiff_t *strides_in(struct job_layout *layout, enum role role) {
    return layout->words + (1 + role) * layout->job.rank;
}

static size_t layout_size(size_t rank) {
    return offsetof(struct job_layout, words) + (1 + ROLES) * rank * sizeof(ptrdiff_t);
}

static bool make_plan(struct job_layout *layout, struct plan *plan) {
    layout->job.shape = (const size_t *)layout->words;
    for (enum role role = X; role < ROLES; role++)
        array_of(&layout->job, role)->strides = strides_in(layout, role);
    enum armnorm_status status = armnorm_make_plan(&layout->job, plan);
    if (status != ARMNORM_OK) PyErr_SetString(PyExc_ValueError, armnorm_status_message(status));
    if (status == ARMNORM_OK && !is_empty(plan) && plan->may_overlap)
        plan->extents[Y].in_place &= ~BIT(TOTAL); /* Python's callers want both */
    return status == ARMNORM_OK;
}

/* ---- plan ---- */

/* Broadcasts an array to the job's shape by NumPy's rule. */
static bool broadcast(const struct numpy_array *array, enum role role, struct job_layout *layout) {
    int missing = (int)layout->job.rank - array->rank;
    layout->own_axes[role] = 0;
    for (int a = 0; missing >= 0 && a < (int)layout->job.rank; a++) {
        Py_ssize_t length = a < missing ? 1 : array->shape[a - missing];
        if (length != 1 && length != layout->words[a]) return false;
        strides_in(layout, role)[a] = length == 1 ? 0 : array->strides[a - missing];
        layout->own_axes[role] |= (uint64_t)(length != 1) << a;
    }
    return missing >= 0;
}

/* Python lists arrays in the order of enum role, but with a gate in the residual's place. */
static enum role role_at(Py_ssize_t index, bool gated) {
    return gated && index == RESIDUAL ? GATE : (enum role)index;
}

/* The roles of the arrays in a list that are not contiguous. */
static unsigned strided_roles(PyObject *given, bool gated) {
    unsigned roles = 0;
    for (Py_ssize_t i = 0; i < Py_SIZE(given); i++) {
        const struct numpy_array *array = as_numpy(PyList_GetItem(given, i));
        if (array && !(array->flags & NUMPY_C_CONTIGUOUS)) roles |= BIT(role_at(i, gated));
    }
    return roles;
}

/* plan(operation, axes, flags, weight_offset, activation, norm_before_gate, types, arrays, given):
 * a cached_plan, as bytes. norm_before_gate is None if there is no gate. The arrays are NumPy's or
 * None, with a type for each. `given` has the first of them as later calls will, not reshaped. */
PyObject *armnorm_python_plan(PyObject *module, PyObject *arguments) {
    struct job_layout layout;
    struct armnorm_job *job = &layout.job;
    struct cached_plan cached;
    unsigned long long axes;
    PyObject *norm_before_gate, *types, *arrays, *given;
    *job = (struct armnorm_job){.size = sizeof *job};
    if (!PyArg_ParseTuple(arguments, "iKIdiOO!O!O!", &job->operation, &axes, &job->flags,
                          &job->weight_offset, &job->activation, &norm_before_gate, &PyList_Type,
                          &types, &PyTuple_Type, &arrays, &PyList_Type, &given))
        return NULL;
    job->axes = axes;
    job->norm_before_gate = norm_before_gate == Py_True;
    bool gated = norm_before_gate != Py_None;
    for (Py_ssize_t i = 0; i < ROLES && i < Py_SIZE(arrays); i++) {
        enum role role = role_at(i, gated);
        const struct numpy_array *array = as_numpy(PyTuple_GetItem(arrays, i));
        if (!array) continue;
        if (role == X) job->rank = (size_t)array->rank;
        for (size_t a = 0; role == X && a < job->rank; a++) layout.words[a] = array->shape[a];
        PyObject *type = PyList_GetItem(types, i);
        if (!type) return NULL;
        if (!broadcast(array, role, &layout))
            return PyErr_Format(PyExc_ValueError, "an array does not broadcast to x");
        *array_of(job, role) =
            (struct armnorm_array){.data = module, .type = (int)PyLong_AsLong(type)}; /* not NULL */
    }
    if (PyErr_Occurred() || !make_plan(&layout, &cached.plan)) return NULL;

    cached.strided = is_empty(&cached.plan) ? 0 : strided_roles(given, gated) & cached.plan.present;
    size_t size = offsetof(struct cached_plan, plan) + plan_size(&cached.plan);
    size_t more = cached.strided ? layout_size(job->rank) : 0;
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(size + more));
    if (!bytes) return NULL;
    memcpy(PyBytes_AsString(bytes), &cached, size);
    memcpy(PyBytes_AsString(bytes) + size, &layout, more);
    return bytes;
}

/* ---- bind ---- */

static inline bool find_address(PyObject *object, char **address) {
    const struct numpy_array *array = as_numpy(object);
    if (!array && !is_real_scalar(object)) return armnorm_tensor_address(object, address);
    *address = array ? array->data : (char *)(object + 1);
    return true;
}

/* The job has each array reshaped, as when channels are split into groups. Its stride along an axis
 * is how far the array's own strides take the first step along it. Returns whether any changed. */
static bool update_strides(struct job_layout *layout, enum role role, PyObject *object) {
    struct tensor tensor;
    const struct numpy_array *array = as_numpy(object);
    if (!array && !armnorm_reread_tensor(object, &tensor)) return false;
    int axis = (array ? array->rank : tensor.rank) - 1;
    const Py_ssize_t *shape = array ? array->shape : tensor.shape;
    const Py_ssize_t *strides = array ? array->strides : tensor.strides;

    bool changed = false;
    Py_ssize_t step = 1; /* along `axis` */
    for (size_t a = layout->job.rank; a--;) {
        if (!(layout->own_axes[role] >> a & 1)) continue;
        while (axis > 0 && step >= shape[axis]) step /= shape[axis--];
        changed |= strides_in(layout, role)[a] != step * strides[axis];
        strides_in(layout, role)[a] = step * strides[axis];
        step *= layout->words[a];
    }
    return changed;
}

/* Plans the job again if its arrays have other strides than the cached plan has. */
static bool adapt(const struct cached_plan *cached, PyObject *const arrays[ROLES],
                  struct call *call) {
    const struct job_layout *planned = (const void *)((char *)call->plan + plan_size(call->plan));
    struct job_layout layout;
    memcpy(&layout, planned, layout_size(planned->job.rank));
    bool changed = false;
    EACH_ROLE(role, cached->strided) changed |= update_strides(&layout, role, arrays[role]);
    if (changed) call->plan = &call->adapted;
    return !changed || make_plan(&layout, &call->adapted);
}

/* bind(plan, x, weight, bias, other, results): a struct call, as bytes. It points into the plan and
 * the arrays. `other` is the residual or the gate. `results` is y, or a tuple of y and the plan's
 * other outputs. */
PyObject *armnorm_python_bind(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                              Py_ssize_t count) {
    if (count != 6) return PyErr_Format(PyExc_TypeError, "bind takes 6 arguments");
    const struct cached_plan *cached = (const void *)PyBytes_AsString(arguments[0]);
    if (!cached) return NULL;
    PyObject *results = arguments[5];
    PyObject *arrays[ROLES] = {
        [X] = arguments[1],        [WEIGHT] = arguments[2], [BIAS] = arguments[3],
        [RESIDUAL] = arguments[4], [GATE] = arguments[4],   [Y] = results};
    Py_ssize_t next = 0;
    EACH_ROLE(role, PyTuple_CheckExact(results) ? cached->plan.present & OUTPUTS : 0)
        if (!(arrays[role] = PyTuple_GetItem(results, next++))) return NULL;

    struct call call;
    call.plan = &cached->plan;
    memset(call.data, 0, sizeof call.data);
    EACH_ROLE(role, cached->plan.present)
        if (!arrays[role] || !find_address(arrays[role], &call.data[role]))
            return PyErr_Format(PyExc_TypeError, "an array's memory cannot be read");
    if (cached->strided && !adapt(cached, arrays, &call)) return NULL;

    bool adapted = call.plan == &call.adapted;
    size_t size = offsetof(struct call, adapted) + (adapted ? plan_size(call.plan) : 0);
    PyObject *bytes = PyBytes_FromStringAndSize((char *)&call, (Py_ssize_t)size);
    if (bytes && adapted) {
        struct call *copy = (void *)PyBytes_AsString(bytes);
        copy->plan = &copy->adapted;
    }
    return bytes;
}

/* ---- run ---- */

static inline int run_on(const char *bytes, double eps, struct armnorm_threads threads,
                         size_t per_thread) {
    const struct call *call = (const void *)bytes;
    threads.count = smaller(threads.count, armnorm_get_threads());
    return (int)armnorm_run_plan(call->plan, call->data, eps, &threads, per_thread);
}

int armnorm_python_run(const char *call, double eps) {
    struct armnorm_threads pool = {MAX_THREADS, armnorm_pool_run, NULL};
    return run_on(call, eps, pool, THREAD_ELEMENTS);
}

int armnorm_python_run_on_openmp(const char *call, double eps, uintptr_t parallel, unsigned size) {
    struct armnorm_threads pool = {size, armnorm_pool_run, NULL};
    if (!parallel) return run_on(call, eps, pool, THREAD_ELEMENTS);
    struct openmp_team team = {(__typeof__(team.parallel))parallel, size};
    struct armnorm_threads threads = {size, armnorm_openmp_run, &team};
    return run_on(call, eps, threads, TILE_ELEMENTS); /* they are awake already */
}
