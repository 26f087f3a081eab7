/* Tests the guards of a patched torch module, which armnorm/_torch/guards.py lists.
 *
 * A norm usually follows a matrix product that has emptied the CPU's caches. This loop in Python
 * would then take longer than the kernel does on a short sentence. */
#include "python/call.h"

/* The guards are one tuple, so that they share a few cache lines. It starts with these items. */
enum {
    CLASS,  /* of the module */
    ABSENT, /* the object that stands for a name that is not there */
    WEIGHT_NAME,
    BIAS_NAME, /* Each of the two names may be None. */
    PARAMETERS_NAME,
    BUFFERS_NAME, /* These two name the dicts in which a module keeps its tensors. */
    FIRST_GUARD,  /* From here on, each guard is three items: an owner, a name and a value. */
};

/* A dict's item or another object's attribute, as a new reference. */
static PyObject *look_up(PyObject *owner, PyObject *name, PyObject *absent) {
    PyObject *value = NULL;
    if (!PyDict_Check(owner))
        value = PyObject_GetAttr(owner, name);
    else if (PyDict_Contains(owner, name) == 1) /* which spares raising a KeyError */
        value = PyObject_GetItem(owner, name);
    if (value) return value;
    PyErr_Clear();
    return Py_NewRef(absent);
}

/* Looks in the module's __dict__ if `place` is None, and else in the dict that has that name. */
static PyObject *look_up_own(PyObject *state, PyObject *place, PyObject *name, PyObject *absent) {
    if (place == Py_None) return look_up(state, name, absent);
    PyObject *owner = look_up(state, place, absent), *value = look_up(owner, name, absent);
    Py_DECREF(owner);
    return value;
}

/* A model's layers share their guards, so a module's own values need only be equal to them. */
static bool holds(PyObject *state, PyObject *owner, PyObject *name, PyObject *value,
                  PyObject *absent) {
    bool is_own = owner == Py_None || PyUnicode_CheckExact(owner);
    PyObject *found =
        is_own ? look_up_own(state, owner, name, absent) : look_up(owner, name, absent);
    int same = found == value;
    if (!same && is_own && Py_TYPE(found) == Py_TYPE(value))
        same = PyObject_RichCompareBool(found, value, Py_EQ);
    Py_DECREF(found);
    if (same < 0) PyErr_Clear();
    return same > 0;
}

/* Finds a tensor where nn.Module does: among the attributes, the parameters, and the buffers. */
static PyObject *find_tensor(PyObject *guards, PyObject *state, PyObject *name) {
    if (name == Py_None) return Py_NewRef(Py_None);
    PyObject *absent = PyTuple_GetItem(guards, ABSENT), *found = look_up(state, name, absent);
    for (Py_ssize_t place = PARAMETERS_NAME; found == absent && place <= BUFFERS_NAME; place++) {
        Py_DECREF(found);
        found = look_up_own(state, PyTuple_GetItem(guards, place), name, absent);
    }
    return found;
}

/* check_guards(guards, module, module.__dict__) returns (weight, bias), or None if a guard fails.
 */
PyObject *armnorm_python_check_guards(PyObject *Py_UNUSED(extension), PyObject *const *values,
                                      Py_ssize_t count) {
    if (count != 3 || !PyTuple_Check(values[0]) || Py_SIZE(values[0]) < FIRST_GUARD)
        return PyErr_Format(PyExc_TypeError, "check_guards takes guards, a module and its state");
    PyObject *guards = values[0], *module = values[1], *state = values[2];
    if ((PyObject *)Py_TYPE(module) != PyTuple_GetItem(guards, CLASS)) Py_RETURN_NONE;
    PyObject *absent = PyTuple_GetItem(guards, ABSENT);
    for (Py_ssize_t i = FIRST_GUARD; i + 2 < Py_SIZE(guards); i += 3)
        if (!holds(state, PyTuple_GetItem(guards, i), PyTuple_GetItem(guards, i + 1),
                   PyTuple_GetItem(guards, i + 2), absent))
            Py_RETURN_NONE;

    PyObject *weight = find_tensor(guards, state, PyTuple_GetItem(guards, WEIGHT_NAME));
    PyObject *bias = find_tensor(guards, state, PyTuple_GetItem(guards, BIAS_NAME));
    PyObject *both = PyTuple_Pack(2, weight, bias);
    Py_DECREF(weight);
    Py_DECREF(bias);
    return both;
}
