/* The extension's setup and its settings. */
#include "python/arrays.h"

#include "runtime/backend.h"
#include "python/binding.h"

int armnorm_add_array_functions(uintptr_t module) {
    static PyMethodDef functions[] = {
        {"layout", (void *)armnorm_python_layout, METH_FASTCALL, NULL},
        {"patch_layout", (void *)armnorm_python_patch_layout, METH_FASTCALL, NULL},
        {"new_results", (void *)armnorm_python_new_results, METH_FASTCALL, NULL},
        {"bind", (void *)armnorm_python_bind, METH_FASTCALL, NULL},
        {"plan", armnorm_python_plan, METH_VARARGS, NULL},
        {"result_specs", armnorm_python_result_specs, METH_O, NULL},
        {"stride_pattern", armnorm_python_stride_pattern, METH_O, NULL},
        {"tensor", armnorm_python_tensor, METH_O, NULL},
        {0},
    };
    PyGILState_STATE state = PyGILState_Ensure(); /* cffi has released it */
    int failed = !armnorm_import_numpy() || PyModule_AddFunctions((PyObject *)module, functions);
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
