/* The part of ONNX Runtime's C interface that the operators use, so that building needs none of its
 * headers. The interface is a table of functions that only ever grows at its end. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Releases, as 17 for 1.17. A release's number is also the newest version of its interface. */
enum {
    ORT_OLDEST = 17, /* the first with ParallelFor */
    /* Earlier ones take a layer norm's scale or bias as flat if it has as many values as a row. */
    ORT_BROADCASTS_PARAMETERS = 24,
    /* GetTensorElementTypeAndShapeDataReference is the last that 1.24 added, so that release's
     * early builds may lack it. */
    ORT_LENDS_SHAPES = 25,
};
enum { ORT_FAIL = 1, ORT_INVALID_ARGUMENT = 2 };
enum { ORT_ANY_TYPE = 0, ORT_FLOAT32 = 1, ORT_FLOAT16 = 10, ORT_FLOAT64 = 11, ORT_BFLOAT16 = 16 };
enum { ORT_REQUIRED, ORT_OPTIONAL };

typedef struct ort_status *ort_status; /* NULL is success */
typedef struct ort_options ort_options;
typedef struct ort_domain ort_domain;
typedef struct ort_node ort_node; /* OrtKernelInfo */
typedef struct ort_context ort_context;
typedef struct ort_value ort_value;
typedef struct ort_tensor_info ort_tensor_info; /* OrtTensorTypeAndShapeInfo */
typedef struct ort_type ort_type;               /* OrtTypeInfo */
typedef struct ort_operator ort_operator;

/* One function of the table, by its place there and under its own name. */
#define SLOT(index, result, name, ...) \
    struct {                           \
        void *before_##name[index];    \
        result (*name)(__VA_ARGS__);   \
    }

typedef union {
    ort_status (*CreateStatus)(int code, const char *message);
    SLOT(26, ort_status, CreateCustomOpDomain, const char *name, ort_domain **);
    SLOT(27, ort_status, CustomOpDomain_Add, ort_domain *, const ort_operator *);
    SLOT(28, ort_status, AddCustomOpDomain, ort_options *, ort_domain *);
    SLOT(51, ort_status, GetTensorMutableData, ort_value *, void **);
    SLOT(55, ort_status, CastTypeInfoToTensorInfo, const ort_type *, const ort_tensor_info **);
    SLOT(60, ort_status, GetTensorElementType, const ort_tensor_info *, int *);
    SLOT(61, ort_status, GetDimensionsCount, const ort_tensor_info *, size_t *);
    SLOT(62, ort_status, GetDimensions, const ort_tensor_info *, int64_t *, size_t);
    SLOT(65, ort_status, GetTensorTypeAndShape, const ort_value *, ort_tensor_info **);
    SLOT(85, ort_status, KernelInfoGetAttribute_float, const ort_node *, const char *, float *);
    SLOT(86, ort_status, KernelInfoGetAttribute_int64, const ort_node *, const char *, int64_t *);
    SLOT(87, ort_status, KernelInfoGetAttribute_string, const ort_node *, const char *, char *,
         size_t *size);
    SLOT(90, ort_status, KernelContext_GetInput, const ort_context *, size_t, ort_value **);
    SLOT(91, ort_status, KernelContext_GetOutput, ort_context *, size_t, const int64_t *sizes,
         size_t rank, ort_value **);
    SLOT(93, void, ReleaseStatus, ort_status);
    SLOT(98, void, ReleaseTypeInfo, ort_type *);
    SLOT(99, void, ReleaseTensorTypeAndShapeInfo, ort_tensor_info *);
    SLOT(130, ort_status, AddSessionConfigEntry, ort_options *, const char *, const char *);
    SLOT(163, ort_status, KernelInfoGetAttributeArray_int64, const ort_node *, const char *,
         int64_t *, size_t *count);
    SLOT(230, ort_status, KernelInfo_GetInputCount, const ort_node *, size_t *);
    SLOT(231, ort_status, KernelInfo_GetOutputCount, const ort_node *, size_t *);
    SLOT(234, ort_status, KernelInfo_GetInputTypeInfo, const ort_node *, size_t, ort_type **);
    SLOT(235, ort_status, KernelInfo_GetOutputTypeInfo, const ort_node *, size_t, ort_type **);
    SLOT(238, ort_status, GetSessionConfigEntry, const ort_options *, const char *, char *,
         size_t *size);
    SLOT(249, ort_status, KernelInfoGetConstantInput_tensor, const ort_node *, size_t,
         int *is_constant, ort_value **);
    SLOT(274, ort_status, KernelContext_ParallelFor, const ort_context *, void (*)(void *, size_t),
         size_t count, size_t batches, void *argument);
    SLOT(414, ort_status, GetTensorElementTypeAndShapeDataReference, const ort_value *, int *type,
         int64_t **sizes, size_t *rank);
} ort_api;

#undef SLOT

typedef struct {
    const ort_api *(*GetApi)(uint32_t version);
    const char *(*GetVersionString)(void);
} ort_api_base;

/* OrtCustomOp. What is `unused` stays NULL. */
struct ort_operator {
    uint32_t version;
    void *unused_create;
    const char *(*GetName)(const ort_operator *);
    const char *(*GetExecutionProviderType)(const ort_operator *);
    int (*GetInputType)(const ort_operator *, size_t);
    size_t (*GetInputTypeCount)(const ort_operator *);
    int (*GetOutputType)(const ort_operator *, size_t);
    size_t (*GetOutputTypeCount)(const ort_operator *);
    void *unused_compute;
    void (*KernelDestroy)(void *kernel);
    int (*GetInputCharacteristic)(const ort_operator *, size_t);
    int (*GetOutputCharacteristic)(const ort_operator *, size_t);
    int (*GetInputMemoryType)(const ort_operator *, size_t);
    void *unused_variadic[4];
    ort_status (*CreateKernelV2)(const ort_operator *, const ort_api *, const ort_node *,
                                 void **kernel);
    ort_status (*KernelComputeV2)(void *kernel, ort_context *);
    /* ONNX Runtime's hook for shape inference mistakes an unknown rank for a scalar, and fails on
     * an omitted input. */
    void *unused_inference;
    int (*GetStartVersion)(const ort_operator *);
    int (*GetEndVersion)(const ort_operator *);
    void *unused_aliasing[4];
};

/* Returns from the calling function if the call has failed. */
#define ORT_TRY(call)                \
    do {                             \
        ort_status failure = (call); \
        if (failure) return failure; \
    } while (0)

/* For a call that may fail without harm. */
static inline bool succeeded(const ort_api *api, ort_status status) {
    api->ReleaseStatus(status);
    return !status;
}
