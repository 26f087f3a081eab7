/* The extension's setup and its settings. */
#include "python/call.h"

#include "python/cffi.h"
#include "runtime/backend.h"

int armnorm_complete_module(uintptr_t id) {
    static PyMethodDef functions[] = {
        {"prepare", armnorm_python_prepare, METH_VARARGS, NULL},
        {"bind", (void *)armnorm_python_bind, METH_FASTCALL | METH_KEYWORDS, NULL},
        {"bind_trusted", (void *)armnorm_python_bind_trusted, METH_FASTCALL | METH_KEYWORDS, NULL},
        {"check_guards", (void *)armnorm_python_check_guards, METH_FASTCALL, NULL},
        {"stride_pattern", armnorm_python_stride_pattern, METH_O, NULL},
        {"tensor", armnorm_python_tensor, METH_O, NULL},
        {0},
    };
    PyObject *module = (PyObject *)id;
    PyGILState_STATE state = PyGILState_Ensure(); /* cffi has released it */
    int failed = !armnorm_import_numpy() || !armnorm_set_up_bind(module) ||
                 PyModule_AddFunctions(module, functions);
    PyErr_Clear();
    PyGILState_Release(state);
    return failed;
}

static atomic_size_t allowed_threads = 1;

size_t armnorm_get_threads(void) {
    return atomic_load_explicit(&allowed_threads, memory_order_relaxed);
}

void armnorm_set_threads(size_t threads) { allowed_threads = threads; }

const char *armnorm_backend_name(size_t index) {
    const struct backend *backend = armnorm_available_backend(index);
    return backend ? backend->name : NULL;
}

const char *armnorm_current_backend_name(void) { return current_backend()->name; }

void armnorm_use_backend(size_t index) {
    armnorm_selected_backend = armnorm_available_backend(index);
}
