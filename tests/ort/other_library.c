/* Another library of operators. It has one, which returns 42 for each of two floats. The compiler
 * is given its DOMAIN and NAME. */
#include "onnxruntime/c_api.h"

static const ort_api *api;

static const char *name(const ort_operator *self) { return NAME; }
static const char *provider(const ort_operator *self) { return "CPUExecutionProvider"; }
static int float32(const ort_operator *self, size_t index) { return ORT_FLOAT32; }
static int zero(const ort_operator *self, size_t index) { return 0; }
static size_t one(const ort_operator *self) { return 1; }
static void destroy(void *kernel) {}

static ort_status create(const ort_operator *self, const ort_api *given, const ort_node *node,
                         void **kernel) {
    return *kernel = NULL;
}

static ort_status compute(void *kernel, ort_context *context) {
    ort_value *value;
    float *y;
    ORT_TRY(api->KernelContext_GetOutput(context, 0, (int64_t[]){2}, 1, &value));
    ORT_TRY(api->GetTensorMutableData(value, (void **)&y));
    y[0] = y[1] = 42;
    return NULL;
}

static const ort_operator OPERATOR = {
    .version = ORT_OLDEST,
    .GetName = name,
    .GetExecutionProviderType = provider,
    .GetInputType = float32,
    .GetInputTypeCount = one,
    .GetOutputType = float32,
    .GetOutputTypeCount = one,
    .KernelDestroy = destroy,
    .GetInputCharacteristic = zero,
    .GetOutputCharacteristic = zero,
    .GetInputMemoryType = zero,
    .CreateKernelV2 = create,
    .KernelComputeV2 = compute,
};

ort_status RegisterCustomOps(ort_options *options, const ort_api_base *base) {
    ort_domain *domain;
    api = base->GetApi(ORT_OLDEST);
    ORT_TRY(api->CreateCustomOpDomain(DOMAIN, &domain));
    ORT_TRY(api->CustomOpDomain_Add(domain, &OPERATOR));
    return api->AddCustomOpDomain(options, domain);
}
