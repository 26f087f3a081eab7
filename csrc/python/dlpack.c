/* Reads another library's array, through DLPack. */
#include "python/arrays.h"

/* The parts of DLPack's structures that are read here. Within a major version they only grow. */
struct dlpack_tensor {
    char *data;
    int32_t device, device_number, rank;
    struct dlpack_type type;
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

/* ---- What a type offers ---- */

/* A tensor's own __dlpack__ is Python code, and takes longer than a small norm. */
static struct {
    PyObject *base, *to_dlpack, *data_ptr, *is_neg, *storage_offset, *untyped_storage, *nbytes;
} torch;

struct exporter {
    PyObject *type;
    const struct exchange_table *table;
    bool is_torch;
};

static PyObject *result_or_null(PyObject *function, PyObject *object) {
    PyObject *result = PyObject_CallFunctionObjArgs(function, object, NULL);
    if (!result) PyErr_Clear();
    return result;
}

static bool is_torch_type(PyObject *type) {
    if (!torch.base) {
        PyObject *module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch._C");
        PyObject *base = attribute_or_null(module, "TensorBase");
        if (!base) return false;
        torch.to_dlpack = attribute_or_null(module, "_to_dlpack");
        torch.data_ptr = attribute_or_null(base, "data_ptr");
        torch.is_neg = attribute_or_null(base, "is_neg");
        torch.storage_offset = attribute_or_null(base, "storage_offset");
        torch.untyped_storage = attribute_or_null(base, "untyped_storage");
        PyObject *storage = attribute_or_null(module, "StorageBase");
        torch.nbytes = attribute_or_null(storage, "nbytes");
        Py_XDECREF(storage);
        torch.base = base;
    }
    return PyType_Check(torch.base) && PyType_IsSubtype((void *)type, (void *)torch.base);
}

/* Looking a type up costs more than reading a tensor, so the last few are cached. */
static struct exporter exporter_of(PyObject *object) {
    enum { CACHED = 8 };
    static struct exporter cache[CACHED]; /* under the GIL */
    static size_t oldest;
    PyObject *type = (PyObject *)Py_TYPE(object);
    for (size_t i = 0; i < CACHED; i++)
        if (cache[i].type == type) return cache[i];

    struct exporter found = {.type = Py_NewRef(type), .is_torch = is_torch_type(type)};
    PyObject *capsule = attribute_or_null(type, "__dlpack_c_exchange_api__");
    if (PyCapsule_IsValid(capsule, "dlpack_exchange_api"))
        found.table = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    Py_XDECREF(capsule); /* a table lives as long as the process */
    while (found.table && found.table->major != 1) found.table = found.table->older;
    if (found.table && !found.table->borrow) found.table = NULL;

    PyObject *evicted = cache[oldest].type;
    cache[oldest] = found;
    oldest = (oldest + 1) % CACHED;
    Py_XDECREF(evicted);
    return found;
}

/* ---- Reading ---- */

static bool convert(const struct dlpack_tensor *given, struct tensor *tensor) {
    if (given->rank < 0 || given->rank > ARMNORM_MAX_AXES) return false;
    if (given->device != CPU && given->device != CUDA_HOST && given->device != ROCM_HOST)
        return false;
    tensor->data = given->data ? given->data + given->offset : NULL;
    tensor->type = given->type;
    tensor->rank = given->rank;
    int64_t elements = 1;
    for (int a = given->rank; a--; elements *= given->shape[a]) {
        int64_t stride = given->strides ? given->strides[a] : elements;
        tensor->shape[a] = (Py_ssize_t)given->shape[a];
        tensor->strides[a] = (Py_ssize_t)(stride * (given->type.bits / 8));
    }
    if (!elements) tensor->data = NULL;
    return tensor->data || !elements;
}

/* A capsule from before DLPack 1.0 cannot say that its memory is immutable, as JAX's is. */
static bool read_capsule(PyObject *capsule, struct tensor *tensor) {
    if (PyCapsule_IsValid(capsule, "dltensor"))
        return convert(PyCapsule_GetPointer(capsule, "dltensor"), tensor);
    if (!PyCapsule_IsValid(capsule, "dltensor_versioned")) return false;
    const struct versioned_tensor *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (versioned->major != 1) return false;
    tensor->writable = !(versioned->flags & (READ_ONLY | COPIED));
    return convert(&versioned->tensor, tensor);
}

static bool read_object(PyObject *object, struct exporter exporter, struct tensor *tensor) {
    tensor->writable = exporter.is_torch;
    if (exporter.table) {
        struct dlpack_tensor borrowed;
        if (exporter.table->borrow(object, &borrowed) == 0) return convert(&borrowed, tensor);
        PyErr_Clear();
        return false;
    }
    if (!exporter.is_torch) return read_capsule(object, tensor);
    PyObject *capsule = result_or_null(torch.to_dlpack, object);
    bool read = read_capsule(capsule, tensor);
    Py_XDECREF(capsule); /* the tensor keeps its memory */
    return read;
}

/* SIZE_MAX if the call fails. */
static size_t size_from(PyObject *result) {
    size_t size = result ? PyLong_AsSize_t(result) : SIZE_MAX;
    Py_XDECREF(result);
    if (size == SIZE_MAX) PyErr_Clear();
    return size;
}

/* In bytes. SIZE_MAX if torch does not say. */
static size_t storage_offset(PyObject *object, const struct tensor *tensor) {
    size_t elements = size_from(result_or_null(torch.storage_offset, object));
    return elements == SIZE_MAX ? SIZE_MAX : elements * (tensor->type.bits / 8);
}

/* A slice of a freed, fake or distributed tensor has its offset from null as its address. Asking
 * for the offset costs more than a small norm, so the answer is cached for the pair of tensor and
 * address. Freeing a storage changes that address. */
static bool has_memory(PyObject *object, const struct tensor *tensor) {
    enum { CACHED = 509 }; /* a prime, so that aligned addresses reach every entry */
    static struct checked {
        const void *object, *data;
    } cache[CACHED]; /* under the GIL */
    struct checked *entry = &cache[(uintptr_t)object % CACHED];
    if (entry->object == object && entry->data == tensor->data) return true;
    size_t offset = storage_offset(object, tensor);
    if (offset == SIZE_MAX || offset == (uintptr_t)tensor->data) return false;
    *entry = (struct checked){object, tensor->data};
    return true;
}

/* A storage that has been shrunk may end before its tensor does. */
static bool fits_storage(PyObject *object, const struct tensor *tensor) {
    size_t extent = tensor->type.bits / 8;
    for (int a = 0; a < tensor->rank; a++)
        extent += (size_t)((tensor->shape[a] - 1) * tensor->strides[a]);
    PyObject *storage = result_or_null(torch.untyped_storage, object);
    size_t size = size_from(storage ? result_or_null(torch.nbytes, storage) : NULL);
    Py_XDECREF(storage);
    return size != SIZE_MAX && extent <= size && storage_offset(object, tensor) <= size - extent;
}

bool armnorm_read_tensor(PyObject *object, struct tensor *tensor, bool check_storage) {
    struct exporter exporter = exporter_of(object);
    if (!read_object(object, exporter, tensor)) return false;
    if (!exporter.is_torch || !tensor->data) return true;
    /* A negated view's values are not those in its memory, and DLPack does not say so. */
    PyObject *negated = result_or_null(torch.is_neg, object);
    Py_XDECREF(negated);
    return negated == Py_False && has_memory(object, tensor) &&
           (!check_storage || fits_storage(object, tensor));
}

bool armnorm_reread_tensor(PyObject *object, struct tensor *tensor) {
    return read_object(object, exporter_of(object), tensor);
}

bool armnorm_tensor_address(PyObject *object, char **address) {
    struct exporter exporter = exporter_of(object);
    if (exporter.is_torch && !exporter.table) { /* a capsule would cost twice as much */
        size_t number = size_from(result_or_null(torch.data_ptr, object));
        *address = (char *)number;
        return number != SIZE_MAX;
    }
    struct tensor tensor;
    if (!read_object(object, exporter, &tensor)) return false;
    *address = tensor.data;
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

/* tensor(object): (address, writable, (kind, bits, lanes), shape, strides), or None. */
PyObject *armnorm_python_tensor(PyObject *Py_UNUSED(module), PyObject *object) {
    struct tensor found;
    if (!armnorm_read_tensor(object, &found, true)) Py_RETURN_NONE;
    return Py_BuildValue("Ni(iii)NN", PyLong_FromVoidPtr(found.data), found.writable,
                         found.type.kind, found.type.bits, found.type.lanes,
                         tuple_of(found.shape, found.rank), tuple_of(found.strides, found.rank));
}
