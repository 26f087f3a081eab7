/* Creates a node from all that is fixed when a model loads. */
#include "onnxruntime/node.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

ort_status armnorm_refuse(const struct node *node, const char *format, ...) {
    char message[512] = "armnorm: ";
    size_t used = strlen(message);
    va_list values;
    va_start(values, format);
    vsnprintf(message + used, sizeof message - used, format, values);
    va_end(values);
    return node->runtime.api->CreateStatus(ORT_INVALID_ARGUMENT, message);
}

/* ---- Attributes ---- */

static bool read_integer(const struct node *node, const ort_node *source, const char *name,
                         int64_t *value) {
    return succeeded(node->runtime.api,
                     node->runtime.api->KernelInfoGetAttribute_int64(source, name, value));
}

static ort_status reserve_axes(struct node *node, size_t count) {
    node->axis_count = count;
    return (node->axes = calloc(count, sizeof *node->axes)) ? NULL : no_memory(node->runtime.api);
}

static ort_status read_standard_axes(struct node *node, const ort_node *source) {
    node->axis = is_by_channel(node) ? 1 : -1;
    read_integer(node, source, "axis", &node->axis);
    if (node->signature->kind != LP_NODE) return NULL;
    /* LpNormalization's rows lie along that axis alone. */
    ORT_TRY(reserve_axes(node, 1));
    node->axes[0] = node->axis;
    return NULL;
}

static ort_status read_own_axes(struct node *node, const ort_node *source) {
    const ort_api *api = node->runtime.api;
    size_t count = 0;
    bool has_axis = read_integer(node, source, "axis", &node->axis);
    bool has_axes =
        succeeded(api, api->KernelInfoGetAttributeArray_int64(source, "axes", NULL, &count));
    if (is_by_channel(node) && !has_axis)
        return armnorm_refuse(node, "the attribute axis must be an integer");
    if (has_axis == has_axes || (has_axes && count == 0))
        return armnorm_refuse(
            node, "give either the attribute axes, one integer or more, or the integer axis");
    if (has_axis) return NULL;
    ORT_TRY(reserve_axes(node, count));
    return api->KernelInfoGetAttributeArray_int64(source, "axes", node->axes, &count);
}

static ort_status read_activation(struct node *node, const ort_node *source) {
    static const char NAMES[][16] = {[ARMNORM_RELU] = "relu",
                                     [ARMNORM_SILU] = "silu",
                                     [ARMNORM_GELU] = "gelu",
                                     [ARMNORM_GELU_TANH] = "gelu_tanh"};
    char name[sizeof *NAMES] = "";
    const ort_api *api = node->runtime.api;
    size_t size = sizeof name;
    if (succeeded(api, api->KernelInfoGetAttribute_string(source, "activation", name, &size)))
        for (node->activation = ARMNORM_RELU; node->activation <= ARMNORM_GELU_TANH;
             node->activation++)
            if (strcmp(name, NAMES[node->activation]) == 0) return NULL;
    return armnorm_refuse(node, "the attribute activation must be relu, silu, gelu or gelu_tanh");
}

/* ONNX Runtime gives a built-in operator's attributes their defaults. armnorm's own have none,
 * since an attribute of a wrong type is reported as missing. */
static ort_status read_attributes(struct node *node, const ort_node *source) {
    const ort_api *api = node->runtime.api;
    enum norm_kind kind = node->signature->kind;
    bool is_own = node->signature->domain == OWN_DOMAIN, has_epsilon = is_own || kind != LP_NODE;
    if (has_epsilon &&
        (!succeeded(api, api->KernelInfoGetAttribute_float(source, "epsilon", &node->epsilon)) ||
         !isfinite(node->epsilon) || node->epsilon < 0))
        return armnorm_refuse(node,
                              "the attribute epsilon must be a float, finite and not negative");
    node->epsilon = fabsf(node->epsilon); /* -0 passes that test */

    ORT_TRY(is_own ? read_own_axes(node, source) : read_standard_axes(node, source));
    if (has_activation(node->signature)) ORT_TRY(read_activation(node, source));
    if (kind == GROUP_NODE &&
        (!read_integer(node, source, "num_groups", &node->groups) || node->groups < 1))
        return armnorm_refuse(node, "the attribute num_groups must be a positive integer");

    node->operation = kind == RMS_NODE ? ARMNORM_RMS_NORM : ARMNORM_LAYER_NORM;
    if (kind == LP_NODE) {
        int64_t p;
        if (!read_integer(node, source, "p", &p) || (p != 1 && p != 2))
            return armnorm_refuse(node, "the attribute p must be the integer 1 or 2");
        node->operation = p == 1 ? ARMNORM_L1_NORM : ARMNORM_L2_NORM;
    }
    return NULL;
}

/* ---- Tensors ---- */

static ort_status read_type(struct node *node, const ort_type *given, unsigned role) {
    const ort_tensor_info *info;
    int type = ORT_ANY_TYPE;
    ORT_TRY(node->runtime.api->CastTypeInfoToTensorInfo(given, &info));
    if (info) ORT_TRY(node->runtime.api->GetTensorElementType(info, &type));
    switch (type) {
    case ORT_FLOAT32: node->types[role] = ARMNORM_FLOAT32; return NULL;
    case ORT_FLOAT16: node->types[role] = ARMNORM_FLOAT16; return NULL;
    case ORT_FLOAT64: node->types[role] = ARMNORM_FLOAT64; return NULL;
    case ORT_BFLOAT16: node->types[role] = ARMNORM_BFLOAT16; return NULL;
    }
    return armnorm_refuse(node, "%s must have a float type, not ONNX's type %d",
                          BIT(role) & OUTPUTS ? "an output" : INPUT_NAMES[role], type);
}

/* Reads which inputs or which outputs the node has, and their types. */
static ort_status read_tensors(struct node *node, const ort_node *source, bool of_inputs) {
    const ort_api *api = node->runtime.api;
    const unsigned *roles = of_inputs ? node->signature->inputs : node->signature->outputs;
    size_t count;
    ORT_TRY(of_inputs ? api->KernelInfo_GetInputCount(source, &count)
                      : api->KernelInfo_GetOutputCount(source, &count));
    if (count > role_count(roles))
        return armnorm_refuse(node, "%s has an unknown input or output", node->signature->name);
    for (size_t i = 0; i < count; i++) {
        ort_type *type;
        if (!succeeded(api, of_inputs ? api->KernelInfo_GetInputTypeInfo(source, i, &type)
                                      : api->KernelInfo_GetOutputTypeInfo(source, i, &type)))
            continue; /* a tensor that the node omits has no type */
        node->present |= BIT(roles[i]);
        node->indices[roles[i]] = (unsigned char)i;
        ort_status status = read_type(node, type, roles[i]);
        api->ReleaseTypeInfo(type);
        if (status) return status;
    }
    return NULL;
}

static ort_status copy_sizes(const struct node *node, const ort_tensor_info *info,
                             struct shape *shape) {
    ORT_TRY(node->runtime.api->GetDimensionsCount(info, &shape->rank));
    shape->sizes = malloc(larger(shape->rank, 1) * sizeof *shape->sizes);
    if (!shape->sizes) return no_memory(node->runtime.api);
    return node->runtime.api->GetDimensions(info, shape->sizes, shape->rank);
}

ort_status armnorm_copy_tensor_shape(const struct node *node, const ort_value *value,
                                     struct shape *shape) {
    ort_tensor_info *info;
    ORT_TRY(node->runtime.api->GetTensorTypeAndShape(value, &info));
    ort_status status = copy_sizes(node, info, shape);
    node->runtime.api->ReleaseTensorTypeAndShapeInfo(info);
    return status;
}

/* A constant stays where it is for as long as the session lives. */
static ort_status read_constants(struct node *node, const ort_node *source) {
    const ort_api *api = node->runtime.api;
    EACH_ROLE(role, node->present & ~OUTPUTS) {
        int is_constant;
        ort_value *value;
        ORT_TRY(api->KernelInfoGetConstantInput_tensor(source, node->indices[role], &is_constant,
                                                       &value));
        if (!is_constant) continue;
        node->constants |= BIT(role);
        ORT_TRY(api->GetTensorMutableData(value, &node->constant_data[role]));
        ORT_TRY(armnorm_copy_tensor_shape(node, value, &node->constant_shapes[role]));
    }
    return NULL;
}

/* Where ONNX Runtime has no float16 kernels, it runs a whole chain of nodes in float32. A kernel
 * that took the norm in float16 would cut that chain, and a sum such as 40000 + 40000 would reach
 * it as Inf. Which chains are widened differs by release and by core. */
static ort_status refuse_float16(const struct node *node) {
    EACH_ROLE(role, node->present)
        if (node->signature->domain != OWN_DOMAIN && node->types[role] == ARMNORM_FLOAT16)
            return armnorm_refuse(
                node,
                "float16 nodes of %s are not served, as they could overflow where ONNX Runtime's "
                "do not. Set the options' entry armnorm.nodes to own before you register the "
                "library",
                node->signature->name);
    return NULL;
}

/* ---- The whole ---- */

static struct step *add_step(struct node *node, int operation, int activation, unsigned roles) {
    struct step *step = &node->steps[node->step_count++];
    *step = (struct step){.operation = operation, .activation = activation, .roles = roles};
    EACH_ROLE(role, roles) step->tensors[role] = (unsigned char)role;
    return step;
}

static void choose_steps(struct node *node) {
    unsigned sum = has(node, RESIDUAL) ? BIT(RESIDUAL) | BIT(TOTAL) : 0;
    unsigned roles = (node->present | sum) & ~BIT(ADDEND);
    if (node->operation == ARMNORM_RMS_NORM) roles &= ~BIT(MEAN);

    /* A job adds only two tensors, and only on its way to a norm. So a sum of three starts with a
     * job for the cheapest norm, whose Y the second job overwrites. */
    if (has(node, ADDEND))
        add_step(node, ARMNORM_RMS_NORM, ARMNORM_NO_ACTIVATION, BIT(X) | BIT(Y) | sum);
    struct step *last = add_step(node, node->operation, node->activation, roles);
    if (has(node, ADDEND)) last->tensors[X] = TOTAL, last->tensors[RESIDUAL] = ADDEND;

    bool has_room = has(node, TOTAL)
                        ? node->types[TOTAL] == job_type(node, TOTAL)
                        : node->types[Y] == job_type(node, TOTAL) && !has(node, ADDEND);
    node->sums_in_scratch = sum && !has_room;
}

static ort_status read_node(struct node *node, const ort_node *source) {
    ORT_TRY(read_attributes(node, source));
    ORT_TRY(read_tensors(node, source, true));
    ORT_TRY(read_tensors(node, source, false));
    if (!has(node, X) || !has(node, Y))
        return armnorm_refuse(node, "the input X or the output Y is missing");
    if ((has(node, TOTAL) || has(node, ADDEND)) && !has(node, RESIDUAL))
        return armnorm_refuse(node, "the sum needs the input residual");
    ORT_TRY(refuse_float16(node));
    choose_steps(node);
    return read_constants(node, source);
}

ort_status armnorm_create_node(const struct signature *signature, struct runtime runtime,
                               const ort_node *source, void **result) {
    struct node *node = calloc(1, sizeof *node);
    if (!node) return no_memory(runtime.api);
    node->runtime = runtime;
    node->signature = signature;
    ort_status status = read_node(node, source);
    if (status)
        armnorm_destroy_node(node);
    else
        *result = node;
    return status;
}

void armnorm_destroy_node(void *address) {
    struct node *node = address;
    if (!node) return;
    EACH_ROLE(role, node->constants) free(node->constant_shapes[role].sizes);
    free(node->prepared);
    free(node->axes);
    free(node);
}
