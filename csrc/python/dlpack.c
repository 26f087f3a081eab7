/* Reads another library's array, through DLPack. */
#include "python/arrays.h"

#include <stdatomic.h>
#include <stdlib.h>

/* The parts of DLPack's structures that are read here. Within a major version they only grow. */
struct dlpack_tensor {
    char *data;
    int32_t device, device_number, rank;
    uint8_t kind, bits;
    uint16_t lanes;
    int64_t *shape, *strides; /* in elements; the strides may be NULL for C order */
    uint64_t offset;
};

struct versioned_tensor {
    uint32_t major, minor;
    void *owner, (*release)(void *);
    uint64_t flags;
    struct dlpack_tensor tensor;
};

struct exchange_table {
    uint32_t major, minor;
    const struct exchange_table *older;
    void (*allocate)(void), (*export_owned)(void), (*import_owned)(void);
    int (*borrow)(PyObject *, struct dlpack_tensor *); /* may be NULL */
};

enum { READ_ONLY = 1, COPIED = 2 };
enum { CPU = 1, CUDA_HOST = 3, ROCM_HOST = 11 }; /* the last two are pinned memory */

/* ---- What a class offers ---- */

/* How the objects of a class can be read. A torch tensor's own __dlpack__ is Python code and takes
 * longer than a small norm, so tensors are read through torch's C functions. */
struct exporter {
    PyObject *type;
    const struct exchange_table *table; /* may be NULL for torch */
    struct torch {
        PyObject *to_dlpack, *is_grad_enabled;
        PyObject *data_ptr, *is_neg, *storage_offset, *untyped_storage, *nbytes;
        PyObject *requires_grad; /* the attribute's name */
    } torch;
    bool is_torch;
    struct exporter *_Atomic next;
};

/* Returns whether this is a class of torch tensors. The references are kept for good. */
static bool find_torch(PyObject *type, struct torch *torch) {
    PyObject *module = PyMapping_GetItemString(PyImport_GetModuleDict(), "torch._C");
    PyObject *tensor = attribute_or_null(module, "TensorBase");
    PyObject *storage = attribute_or_null(module, "StorageBase");
    bool found = tensor && PyType_Check(tensor) && PyType_IsSubtype((void *)type, (void *)tensor);
    if (found)
        *torch = (struct torch){
            .to_dlpack = attribute_or_null(module, "_to_dlpack"),
            .is_grad_enabled = attribute_or_null(module, "is_grad_enabled"),
            .data_ptr = attribute_or_null(tensor, "data_ptr"),
            .is_neg = attribute_or_null(tensor, "is_neg"),
            .storage_offset = attribute_or_null(tensor, "storage_offset"),
            .untyped_storage = attribute_or_null(tensor, "untyped_storage"),
            .nbytes = attribute_or_null(storage, "nbytes"),
            .requires_grad = PyUnicode_InternFromString("requires_grad"),
        };
    Py_XDECREF(module);
    Py_XDECREF(tensor);
    Py_XDECREF(storage);
    return found;
}

static const struct exchange_table *find_table(PyObject *type) {
    const struct exchange_table *table = NULL;
    PyObject *capsule = attribute_or_null(type, "__dlpack_c_exchange_api__");
    if (PyCapsule_IsValid(capsule, "dlpack_exchange_api"))
        table = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    Py_XDECREF(capsule); /* a table lives as long as the process */
    while (table && table->major != 1) table = table->older;
    return table && table->borrow ? table : NULL;
}

static bool can_export(const struct exporter *exporter) {
    return exporter->table || exporter->is_torch;
}

/* NULL if objects of this one's class cannot be read here.
 *
 * Looking a class up costs more than reading a tensor, so the answers are kept in a list. The list
 * only grows, so threads can walk it without a lock. A program has few classes that can export,
 * and the others are kept only while the list is short. */
static const struct exporter *exporter_of(PyObject *object) {
    enum { SHORT_LIST = 16 };
    static struct exporter *_Atomic first;
    PyObject *type = (PyObject *)Py_TYPE(object);
    struct exporter *_Atomic *link = &first, *known;
    size_t length = 0;
    for (; (known = *link); link = &known->next, length++)
        if (known->type == type) return can_export(known) ? known : NULL;

    struct exporter found = {.table = find_table(type)};
    found.is_torch = find_torch(type, &found.torch);
    if (!can_export(&found) && length >= SHORT_LIST) return NULL;
    struct exporter *added = malloc(sizeof *added);
    if (!added) return NULL;
    *added = found;
    added->type = Py_NewRef(type);
    for (known = NULL; !atomic_compare_exchange_strong(link, &known, added); known = NULL)
        link = &known->next; /* another thread has appended one meanwhile */
    return can_export(added) ? added : NULL;
}

/* ---- Reading ---- */

static PyObject *call_or_null(PyObject *function, PyObject *argument) {
    PyObject *result = PyObject_CallFunctionObjArgs(function, argument, NULL);
    if (!result) PyErr_Clear();
    return result;
}

/* A view's `type` holds DLPack's lanes, kind and bits, from the highest byte down. */
static size_t element_size(const struct view *view) { return (view->type & 0xFF) / 8; }

static bool convert(const struct dlpack_tensor *given, struct view *view) {
    if (given->rank < 0 || given->rank > ARMNORM_MAX_AXES) return false;
    if (given->device != CPU && given->device != CUDA_HOST && given->device != ROCM_HOST)
        return false;
    Py_ssize_t *shape = view->storage, *strides = shape + given->rank;
    int64_t elements = 1;
    for (int a = given->rank; a--; elements *= given->shape[a]) {
        int64_t stride = given->strides ? given->strides[a] : elements;
        shape[a] = (Py_ssize_t)given->shape[a];
        strides[a] = (Py_ssize_t)(stride * (given->bits / 8));
    }
    view->data = given->data && elements ? given->data + given->offset : NULL;
    view->type = (intptr_t)((uintptr_t)given->lanes << 16 | given->kind << 8 | given->bits);
    view->byte_order = 0;
    view->rank = given->rank;
    view->shape = shape;
    view->strides = strides;
    return view->data || !elements;
}

/* A capsule from before DLPack 1.0 cannot say that its memory is immutable, as JAX's is. So it
 * does not make the view writable. */
static bool read_capsule(PyObject *capsule, struct view *view) {
    if (PyCapsule_IsValid(capsule, "dltensor"))
        return convert(PyCapsule_GetPointer(capsule, "dltensor"), view);
    if (!PyCapsule_IsValid(capsule, "dltensor_versioned")) return false;
    const struct versioned_tensor *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (versioned->major != 1) return false;
    view->writable = !(versioned->flags & (READ_ONLY | COPIED));
    return convert(&versioned->tensor, view);
}

static bool read_object(PyObject *object, const struct exporter *exporter, struct view *view) {
    view->writable = exporter->is_torch;
    if (exporter->table) {
        struct dlpack_tensor borrowed;
        if (exporter->table->borrow(object, &borrowed) == 0) return convert(&borrowed, view);
        PyErr_Clear();
        return false;
    }
    PyObject *capsule = call_or_null(exporter->torch.to_dlpack, object);
    bool read = read_capsule(capsule, view);
    Py_XDECREF(capsule); /* the tensor keeps its memory */
    return read;
}

/* ---- What DLPack does not say of a torch tensor ----
 *
 * is_false and size_from take over the reference to a call's result, which is NULL if it failed. */

static bool is_false(PyObject *result) {
    if (!result) PyErr_Clear();
    Py_XDECREF(result);
    return result == Py_False;
}

/* SIZE_MAX if the call failed. */
static size_t size_from(PyObject *result) {
    size_t size = result ? PyLong_AsSize_t(result) : SIZE_MAX;
    Py_XDECREF(result);
    if (size == SIZE_MAX) PyErr_Clear();
    return size;
}

/* In bytes. SIZE_MAX if torch does not say. */
static size_t storage_offset(PyObject *tensor, const struct torch *torch, const struct view *view) {
    size_t elements = size_from(call_or_null(torch->storage_offset, tensor));
    return elements == SIZE_MAX ? SIZE_MAX : elements * element_size(view);
}

#ifdef Py_GIL_DISABLED
#define ONE_THREAD_AT_A_TIME _Thread_local
#else
#define ONE_THREAD_AT_A_TIME /* the GIL sees to it */
#endif

/* A freed, fake or distributed tensor has no memory. A slice of one still has an address, which is
 * its offset added to null. Asking for the offset costs more than a small norm, so a good answer is
 * cached for the pair of tensor and address. Freeing a storage changes the address. */
static bool has_memory(PyObject *tensor, const struct torch *torch, const struct view *view) {
    enum { CACHED = 509 }; /* a prime, so that aligned addresses reach every entry */
    static ONE_THREAD_AT_A_TIME struct checked {
        const void *tensor, *data;
    } cache[CACHED];
    struct checked *entry = &cache[(uintptr_t)tensor % CACHED];
    if (entry->tensor == tensor && entry->data == view->data) return true;
    size_t offset = storage_offset(tensor, torch, view);
    if (offset == SIZE_MAX || offset == (uintptr_t)view->data) return false;
    *entry = (struct checked){tensor, view->data};
    return true;
}

/* A storage that has been shrunk may end before its tensor does. */
static bool fits_storage(PyObject *tensor, const struct torch *torch, const struct view *view) {
    size_t extent = element_size(view);
    for (int a = 0; a < view->rank; a++)
        extent += (size_t)((view->shape[a] - 1) * view->strides[a]);
    PyObject *storage = call_or_null(torch->untyped_storage, tensor);
    size_t size = size_from(storage ? call_or_null(torch->nbytes, storage) : NULL);
    Py_XDECREF(storage);
    return size != SIZE_MAX && extent <= size &&
           storage_offset(tensor, torch, view) <= size - extent;
}

static bool needs_gradients(PyObject *tensor, const struct torch *torch) {
    return !is_false(PyObject_GetAttr(tensor, torch->requires_grad)) &&
           !is_false(PyObject_CallNoArgs(torch->is_grad_enabled));
}

bool armnorm_read_tensor(PyObject *object, struct view *view, enum tensor_checks checks) {
    view->writable = false;
    if (PyCapsule_CheckExact(object)) return read_capsule(object, view);
    const struct exporter *exporter = exporter_of(object);
    if (!exporter || !read_object(object, exporter, view)) return false;
    if (!exporter->is_torch) return true;

    const struct torch *torch = &exporter->torch;
    if (checks != TRUST_TENSORS && needs_gradients(object, torch)) return false;
    if (!view->data) return true; /* it has no elements */
    /* A negated view's values are not those in its memory. */
    if (!is_false(call_or_null(torch->is_neg, object))) return false;
    if (checks != TRUST_TENSORS)
        return has_memory(object, torch, view) && fits_storage(object, torch, view);
    /* Most addresses lie above 256 GB, which is too large an offset for a freed tensor. */
    return (uint64_t)(uintptr_t)view->data >> 38 || has_memory(object, torch, view);
}

bool armnorm_tensor_address(PyObject *object, char **address) {
    const struct exporter *exporter = exporter_of(object);
    if (exporter && !exporter->table) { /* a capsule would cost twice as much */
        size_t number = size_from(call_or_null(exporter->torch.data_ptr, object));
        *address = (char *)number;
        return number != SIZE_MAX;
    }
    struct view view;
    if (!exporter || !read_object(object, exporter, &view)) return false;
    *address = view.data;
    return true;
}

/* ---- For Python ---- */

static PyObject *tuple_of(const Py_ssize_t *values, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *item = PyLong_FromSsize_t(values[i]);
        if (!item || PyTuple_SetItem(tuple, i, item)) Py_CLEAR(tuple);
    }
    return tuple;
}

/* tensor(object) returns (address, writable, (kind, bits, lanes), shape, strides), or None. */
PyObject *armnorm_python_tensor(PyObject *Py_UNUSED(module), PyObject *object) {
    struct view view;
    if (!armnorm_read_tensor(object, &view, CHECK_STORAGE_AND_GRADIENTS)) Py_RETURN_NONE;
    unsigned type = (unsigned)view.type;
    return Py_BuildValue("Ni(III)NN", PyLong_FromVoidPtr(view.data), view.writable,
                         type >> 8 & 0xFF, type & 0xFF, type >> 16, tuple_of(view.shape, view.rank),
                         tuple_of(view.strides, view.rank));
}
