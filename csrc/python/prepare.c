/* Makes a struct prepared_call from a job that Python has described. */
#include "python/call.h"

#include <stdlib.h>
#include <string.h>

bool armnorm_plan_stored_job(struct stored_job *stored, struct plan *plan) {
    stored->job.shape = (const size_t *)stored->words;
    for (enum role role = 0; role < ROLES; role++)
        array_of(&stored->job, role)->strides = strides_of(stored, role);
    enum armnorm_status status = armnorm_make_plan(&stored->job, plan);
    if (status != ARMNORM_OK) PyErr_SetString(PyExc_ValueError, armnorm_status_message(status));
    return status == ARMNORM_OK;
}

/* ---- Reading what Python gives ---- */

/* A PyArg_ParseTuple converter, from the offset of a field of struct armnorm_job to its role. */
static int parse_role(PyObject *offset, void *found) {
    static const struct armnorm_job job;
    for (enum role role = 0; role < ROLES; role++) {
        *(enum role *)found = role;
        if ((char *)array_of(&job, role) - (char *)&job == PyLong_AsLong(offset)) return true;
    }
    PyErr_SetString(PyExc_ValueError, "a job has no array at this offset");
    return false;
}

/* Broadcasts an array to the job's shape by NumPy's rule. */
static bool broadcast(const struct numpy_array *array, enum role role, struct stored_job *stored) {
    int missing = (int)stored->job.rank - array->rank;
    stored->own_axes[role] = 0;
    for (int a = 0; missing >= 0 && a < (int)stored->job.rank; a++) {
        Py_ssize_t length = a < missing ? 1 : array->shape[a - missing];
        if (length != 1 && length != stored->words[a]) return false;
        strides_of(stored, role)[a] = length == 1 ? 0 : array->strides[a - missing];
        stored->own_axes[role] |= (uint64_t)(length != 1) << a;
    }
    return missing >= 0;
}

static bool add_array(PyObject *item, struct stored_job *stored, struct prepared_call *prepared) {
    enum role role;
    const struct numpy_array *array;
    int type, argument, is_strided;
    if (!PyArg_ParseTuple(item, "O&O!iip", parse_role, &role, armnorm_numpy.ndarray, &array, &type,
                          &argument, &is_strided))
        return false;
    if (!broadcast(array, role, stored)) {
        PyErr_SetString(PyExc_ValueError, "an array does not broadcast to x");
        return false;
    }
    *array_of(&stored->job, role) = (struct armnorm_array){.data = array->data, .type = type};
    prepared->argument[role] = (signed char)argument;
    if (is_strided) prepared->strided |= BIT(role);
    return true;
}

/* ---- Keeping it ---- */

/* Sets a MemoryError if it fails. */
static void *copy_of(const void *source, size_t size) {
    void *copy = malloc(size + 1); /* malloc(0) may be NULL */
    return copy ? memcpy(copy, source, size) : PyErr_NoMemory();
}

static bool add_result(PyObject *item, struct prepared_call *prepared) {
    struct result *result = &prepared->results[prepared->result_count++];
    PyObject *model;
    if (!PyArg_ParseTuple(item, "O&O", parse_role, &result->role, &model)) return false;
    const struct numpy_array *array = as_numpy(model);
    if (!array) {
        result->allocate = Py_NewRef(model);
        return true;
    }
    result->dtype = Py_NewRef((PyObject *)array->dtype);
    result->rank = array->rank;
    result->shape = copy_of(array->shape, (size_t)array->rank * sizeof *array->shape);
    result->strides = copy_of(array->strides, (size_t)array->rank * sizeof *array->strides);
    return result->shape && result->strides;
}

static void free_prepared_call(PyObject *capsule) {
    struct prepared_call *prepared = PyCapsule_GetPointer(capsule, NULL);
    for (Py_ssize_t i = 0; i < prepared->result_count; i++) {
        struct result *result = &prepared->results[i];
        Py_XDECREF(result->allocate);
        Py_XDECREF(result->dtype);
        free(result->shape);
        free(result->strides);
    }
    free(prepared->plan);
    free(prepared->job);
    free(prepared);
}

static bool fill_in(struct prepared_call *prepared, struct stored_job *stored, PyObject *arrays,
                    PyObject *results) {
    for (Py_ssize_t i = 0; i < Py_SIZE(arrays); i++)
        if (!add_array(PyList_GetItem(arrays, i), stored, prepared)) return false;
    for (Py_ssize_t i = 0; i < Py_SIZE(results); i++)
        if (!add_result(PyList_GetItem(results, i), prepared)) return false;

    struct plan plan;
    if (!armnorm_plan_stored_job(stored, &plan)) return false;
    prepared->eps = stored->job.eps;
    if (is_empty(&plan)) prepared->strided = 0;
    if (prepared->strided && !(prepared->job = copy_of(stored, stored_job_size(stored))))
        return false;
    return (prepared->plan = copy_of(&plan, plan_size(&plan)));
}

/* prepare(job, x, arrays, results, eps) returns a capsule that owns the prepared call, and a call
 * that is bound to the job's own arrays. Nothing tests those arrays for overlap.
 *
 * `job` is a struct armnorm_job as bytes, with its options set. x gives it its shape.
 * `arrays` has an (offset, NumPy array, type, argument, is_strided) for each of its arrays.
 * `results` has an (offset, model) for each array that the call returns. The model is a NumPy array
 * that new results will resemble, or else a function that allocates one. */
PyObject *armnorm_python_prepare(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *job;
    Py_ssize_t size;
    const struct numpy_array *x;
    PyObject *arrays, *results;
    double eps;
    if (!PyArg_ParseTuple(arguments, "y#O!O!O!d", &job, &size, armnorm_numpy.ndarray, &x,
                          &PyList_Type, &arrays, &PyList_Type, &results, &eps))
        return NULL;
    struct stored_job stored;
    if (size != sizeof stored.job) return PyErr_Format(PyExc_ValueError, "this is no job");
    memcpy(&stored.job, job, sizeof stored.job);
    stored.job.rank = (size_t)x->rank;
    for (int a = 0; a < x->rank; a++) stored.words[a] = x->shape[a];

    struct prepared_call *prepared =
        calloc(1, sizeof *prepared + (size_t)Py_SIZE(results) * sizeof(struct result));
    if (!prepared) return PyErr_NoMemory();
    memset(prepared->argument, NEW_ARRAY, sizeof prepared->argument);
    PyObject *capsule = PyCapsule_New(prepared, NULL, free_prepared_call);
    if (!capsule) free(prepared);
    if (!capsule || !fill_in(prepared, &stored, arrays, results)) {
        Py_XDECREF(capsule);
        return NULL;
    }

    struct call call;
    call.plan = prepared->plan;
    call.eps = prepared->eps ? prepared->eps : eps;
    for (enum role role = 0; role < ROLES; role++)
        call.data[role] = array_of(&stored.job, role)->data;
    return Py_BuildValue("Ny#", capsule, &call, (Py_ssize_t)offsetof(struct call, own_plan));
}
