/* Tells ONNX Runtime which operators there are, and what their inputs and outputs may be. */
#include <stdlib.h>

#include "onnxruntime/node.h"

/* clang-format off */
static const struct signature SIGNATURES[] = {
    /* docs/rewrite.md defines armnorm's own. Files store them, so a name keeps its meaning. */
    {"LayerNorm",    OWN_DOMAIN, 1, LAYER_NODE,    {X, WEIGHT, BIAS, RESIDUAL}, {Y, TOTAL, INV_STD, MEAN}},
    {"RMSNorm",      OWN_DOMAIN, 1, RMS_NODE,      {X, WEIGHT, BIAS, RESIDUAL}, {Y, TOTAL, INV_STD}},
    {"LpNorm",       OWN_DOMAIN, 1, LP_NODE,       {X, WEIGHT, BIAS, RESIDUAL}, {Y, TOTAL}},
    {"GroupNorm",    OWN_DOMAIN, 1, GROUP_NODE,    {X, WEIGHT, BIAS, RESIDUAL}, {Y, TOTAL}},
    {"InstanceNorm", OWN_DOMAIN, 1, INSTANCE_NODE, {X, WEIGHT, BIAS, RESIDUAL}, {Y, TOTAL}},

    /* These end in an activation. They have new names, since an older library would ignore a new
     * attribute and give wrong results. */
    {"LayerNormAct",    OWN_DOMAIN, 2, LAYER_NODE,    {X, WEIGHT, BIAS, RESIDUAL}, {Y, TOTAL, INV_STD, MEAN}},
    {"RMSNormAct",      OWN_DOMAIN, 2, RMS_NODE,      {X, WEIGHT, BIAS, RESIDUAL}, {Y, TOTAL, INV_STD}},
    {"GroupNormAct",    OWN_DOMAIN, 2, GROUP_NODE,    {X, WEIGHT, BIAS, RESIDUAL}, {Y, TOTAL}},
    {"InstanceNormAct", OWN_DOMAIN, 2, INSTANCE_NODE, {X, WEIGHT, BIAS, RESIDUAL}, {Y, TOTAL}},

    {"LayerNormalization",           ONNX_DOMAIN, 17, LAYER_NODE,    {X, WEIGHT, BIAS}, {Y, MEAN, INV_STD}},
    {"RMSNormalization",             ONNX_DOMAIN, 23, RMS_NODE,      {X, WEIGHT},       {Y}},
    {"SimplifiedLayerNormalization", ONNX_DOMAIN, 1,  RMS_NODE,      {X, WEIGHT},       {Y, INV_STD}},
    {"LpNormalization",              ONNX_DOMAIN, 22, LP_NODE,       {X},               {Y}},
    {"GroupNormalization",           ONNX_DOMAIN, 21, GROUP_NODE,    {X, WEIGHT, BIAS}, {Y}},
    {"InstanceNormalization",        ONNX_DOMAIN, 22, INSTANCE_NODE, {X, WEIGHT, BIAS}, {Y}},

    {"SkipLayerNormalization", MICROSOFT_DOMAIN, 1, LAYER_NODE,
     {X, RESIDUAL, WEIGHT, BIAS, ADDEND}, {Y, MEAN, INV_STD, TOTAL}},
    {"SkipSimplifiedLayerNormalization", MICROSOFT_DOMAIN, 1, RMS_NODE,
     {X, RESIDUAL, WEIGHT, ADDEND}, {Y, MEAN, INV_STD, TOTAL}},
};
/* clang-format on */

enum { OPERATORS = sizeof SIGNATURES / sizeof *SIGNATURES };

/* "ai.onnx" must not stand in for "". It would override the same kernels, but every model that the
 * process saves afterwards would import opset 1000 and fail to load. */
static const char *const DOMAIN_NAMES[DOMAINS] = {"armnorm", "", "com.microsoft"};

/* The highest version that ONNX Runtime lets a custom operator have. No model imports it. */
enum { UNUSED_VERSION = 1000 };

/* One kernel of an operator, as ONNX Runtime sees it. */
struct overload {
    ort_operator base;
    struct runtime runtime;
    const struct signature *signature;
    int type; /* of X */
    int first_version, last_version;
};

static const struct overload *overload(const ort_operator *base) { return (const void *)base; }

static const char *name(const ort_operator *self) { return overload(self)->signature->name; }
static int first_version(const ort_operator *self) { return overload(self)->first_version; }
static int last_version(const ort_operator *self) { return overload(self)->last_version; }

/* A kernel that declares no tensors is given nodes of every type that their schema allows. */
static size_t declared(const ort_operator *self, const unsigned *roles) {
    return overload(self)->type == ORT_ANY_TYPE ? 0 : role_count(roles);
}

static size_t input_count(const ort_operator *self) {
    return declared(self, overload(self)->signature->inputs);
}

static size_t output_count(const ort_operator *self) {
    return declared(self, overload(self)->signature->outputs);
}

static int input_type(const ort_operator *self, size_t index) {
    unsigned role = overload(self)->signature->inputs[index];
    return role == WEIGHT || role == BIAS ? ORT_ANY_TYPE : overload(self)->type;
}

static int output_type(const ort_operator *self, size_t index) {
    unsigned role = overload(self)->signature->outputs[index];
    return role == INV_STD || role == MEAN ? ORT_FLOAT32 : overload(self)->type;
}

#define UNUSED __attribute__((unused))

static const char *provider(UNUSED const ort_operator *self) { return "CPUExecutionProvider"; }

static int default_memory(UNUSED const ort_operator *self, UNUSED size_t index) { return 0; }

static int only_first_required(UNUSED const ort_operator *self, size_t index) {
    return index == 0 ? ORT_REQUIRED : ORT_OPTIONAL;
}

/* Nodes are counted by thread. A kernel cannot find out which session it belongs to, but it is
 * created on the thread that opens that session. */
static _Thread_local unsigned created[OPERATORS];

static ort_status create(const ort_operator *self, UNUSED const ort_api *api,
                         const ort_node *source, void **node) {
    created[overload(self)->signature - SIGNATURES]++;
    return armnorm_create_node(overload(self)->signature, overload(self)->runtime, source, node);
}

void armnorm_count_nodes(char *text, size_t size) {
    for (size_t i = 0, used = 0; i < OPERATORS && used < size; i++)
        used +=
            (size_t)snprintf(text + used, size - used, "%s=%u ", SIGNATURES[i].name, created[i]);
}

static const ort_operator METHODS = {
    .version = ORT_OLDEST,
    .GetName = name,
    .GetExecutionProviderType = provider,
    .GetInputType = input_type,
    .GetInputTypeCount = input_count,
    .GetOutputType = output_type,
    .GetOutputTypeCount = output_count,
    .KernelDestroy = armnorm_destroy_node,
    .GetInputCharacteristic = only_first_required,
    .GetOutputCharacteristic = only_first_required,
    .GetInputMemoryType = default_memory,
    .CreateKernelV2 = create,
    .KernelComputeV2 = armnorm_run_node,
    .GetStartVersion = first_version,
    .GetEndVersion = last_version,
};

/* armnorm's own operators have a kernel for float32. Their float16 entry only adds that type to the
 * schema, as it is for a version that no model has. ONNX Runtime then casts a float16 node's
 * tensors to float32, and drops the casts between that node and others that it has widened.
 *
 * A kernel with a built-in operator's name overrides that operator's. ONNX Runtime also makes a
 * schema of the first entry under each name, which would hide the real one, and with it the shape
 * inference that other fusions need. So the first entry is for a version that no model has. */
static void describe(struct runtime runtime, const struct signature *signature,
                     struct overload pair[2]) {
    bool is_own = signature->domain == OWN_DOMAIN;
    int version = signature->version;
    struct overload kernel = {
        METHODS, runtime, signature, is_own ? ORT_FLOAT32 : ORT_ANY_TYPE, is_own ? version : 1,
        version};
    struct overload unused = {METHODS,        runtime,
                              signature,      is_own ? ORT_FLOAT16 : ORT_ANY_TYPE,
                              UNUSED_VERSION, UNUSED_VERSION};
    pair[0] = is_own ? kernel : unused;
    pair[1] = is_own ? unused : kernel;
}

ort_status armnorm_create_domain(struct runtime runtime, enum domain domain, ort_domain **result) {
    const ort_api *api = runtime.api;
    ORT_TRY(api->CreateCustomOpDomain(DOMAIN_NAMES[domain], result));
    for (size_t i = 0; i < OPERATORS; i++) {
        if (SIGNATURES[i].domain != domain) continue;
        struct overload *pair = calloc(2, sizeof *pair); /* the domain keeps it */
        if (!pair) return no_memory(runtime.api);
        describe(runtime, &SIGNATURES[i], pair);
        ORT_TRY(api->CustomOpDomain_Add(*result, &pair[0].base));
        ORT_TRY(api->CustomOpDomain_Add(*result, &pair[1].base));
    }
    return NULL;
}
