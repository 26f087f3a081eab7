/* Reads a node from ONNX Runtime: its attributes once, and its tensors in each run. */
#include "onnxruntime/node.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>

ort_status armnorm_refuse(const struct node *node, const char *format, ...) {
    char message[512] = "armnorm: ";
    size_t used = strlen(message);
    va_list values;
    va_start(values, format);
    vsnprintf(message + used, sizeof message - used, format, values);
    va_end(values);
    return node->api->CreateStatus(ORT_INVALID_ARGUMENT, message);
}

/* ---- Tensors ---- */

static ort_status read_type(const struct node *node, const ort_layout *layout, const char *name,
                            int *result) {
    int type = ORT_ANY_TYPE;
    ORT_TRY(node->api->GetTensorElementType(layout, &type));
    switch (type) {
    case ORT_FLOAT32: *result = ARMNORM_FLOAT32; return NULL;
    case ORT_FLOAT16: *result = ARMNORM_FLOAT16; return NULL;
    case ORT_FLOAT64: *result = ARMNORM_FLOAT64; return NULL;
    case ORT_BFLOAT16: *result = ARMNORM_BFLOAT16; return NULL;
    }
    return armnorm_refuse(node, "%s must have a float type, not ONNX's type %d", name, type);
}

static ort_status read_layout(const struct node *node, const ort_value *value, unsigned role,
                              struct tensor *tensor) {
    const ort_api *api = node->api;
    const char *name = INPUT_NAMES[role];
    ort_layout *layout;
    ORT_TRY(api->GetTensorTypeAndShape(value, &layout));
    ort_status status = read_type(node, layout, name, &tensor->type);
    if (!status) status = api->GetDimensionsCount(layout, &tensor->shape.rank);
    if (!status && tensor->shape.rank > MAX_RANK)
        status = armnorm_refuse(node, "%s has more than %d axes", name, MAX_RANK);
    if (!status) status = api->GetDimensions(layout, tensor->shape.sizes, tensor->shape.rank);
    api->ReleaseTensorTypeAndShapeInfo(layout);
    return status;
}

static ort_status read_address(const struct node *node, ort_value *value, struct tensor *tensor) {
    ORT_TRY(node->api->GetTensorMutableData(value, &tensor->data));
    if (!tensor->data) tensor->data = tensor; /* an empty one has none, yet it is present */
    return NULL;
}

ort_status armnorm_read_inputs(const struct node *node, const ort_context *context,
                               struct tensor *tensors) {
    for (size_t i = 0; i < node->inputs; i++) {
        unsigned role = node->signature->inputs[i];
        ort_value *value = NULL;
        ORT_TRY(node->api->KernelContext_GetInput(context, i, &value));
        if (!value) continue;
        if (node->is_constant[role])
            tensors[role] = node->known[role];
        else
            ORT_TRY(read_layout(node, value, role, &tensors[role]));
        ORT_TRY(read_address(node, value, &tensors[role]));
    }
    return tensors[X].data ? NULL : armnorm_refuse(node, "the input X is missing");
}

ort_status armnorm_allocate_outputs(const struct node *node, ort_context *context,
                                    struct tensor *tensors) {
    for (size_t i = 0; i < node->outputs; i++) {
        unsigned role = node->signature->outputs[i];
        const struct shape *shape = &tensors[role].shape;
        ort_value *value = NULL;
        ORT_TRY(node->api->KernelContext_GetOutput(context, i, shape->sizes, shape->rank, &value));
        if (!value) continue;
        tensors[role].type = node->known[role].type;
        ORT_TRY(read_address(node, value, &tensors[role]));
    }
    return tensors[Y].data ? NULL : armnorm_refuse(node, "the output Y is missing");
}

/* ---- Creating a node ---- */

static bool read_integer(const struct node *node, const ort_node *source, const char *name,
                         int64_t *value) {
    return succeeded(node->api, node->api->KernelInfoGetAttribute_int64(source, name, value));
}

static ort_status read_axes(struct node *node, const ort_node *source) {
    const ort_api *api = node->api;
    if (node->signature->domain != OWN_DOMAIN) {
        node->axis = is_by_channel(node) ? 1 : -1;
        read_integer(node, source, "axis", &node->axis);
        /* LpNormalization's rows lie along that axis alone. */
        node->has_axis = node->signature->kind != LP_NODE;
        node->axes[node->axis_count++] = node->axis;
        return NULL;
    }

    node->has_axis = read_integer(node, source, "axis", &node->axis);
    node->axis_count = MAX_RANK;
    bool has_axes = succeeded(
        api, api->KernelInfoGetAttributeArray_int64(source, "axes", node->axes, &node->axis_count));
    if (is_by_channel(node) && !node->has_axis)
        return armnorm_refuse(node, "the attribute axis must be an integer");
    if (node->has_axis == has_axes || node->axis_count == 0)
        return armnorm_refuse(
            node, "give either the attribute axes, 1 to %d integers, or the integer axis",
            MAX_RANK);
    return NULL;
}

static ort_status read_activation(struct node *node, const ort_node *source) {
    static const char NAMES[][16] = {[ARMNORM_RELU] = "relu",
                                     [ARMNORM_SILU] = "silu",
                                     [ARMNORM_GELU] = "gelu",
                                     [ARMNORM_GELU_TANH] = "gelu_tanh"};
    char name[sizeof *NAMES] = "";
    const ort_api *api = node->api;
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
    const ort_api *api = node->api;
    enum norm_kind kind = node->signature->kind;
    bool has_epsilon = node->signature->domain == OWN_DOMAIN || kind != LP_NODE;
    if (has_epsilon &&
        (!succeeded(api, api->KernelInfoGetAttribute_float(source, "epsilon", &node->epsilon)) ||
         !isfinite(node->epsilon) || node->epsilon < 0))
        return armnorm_refuse(node,
                              "the attribute epsilon must be a float, finite and not negative");

    ORT_TRY(read_axes(node, source));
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

static ort_status read_constants(struct node *node, const ort_node *source) {
    for (size_t i = 0; i < node->inputs; i++) {
        unsigned role = node->signature->inputs[i];
        ort_value *value;
        ORT_TRY(node->api->KernelInfoGetConstantInput_tensor(source, i, &node->is_constant[role],
                                                             &value));
        if (node->is_constant[role]) ORT_TRY(read_layout(node, value, role, &node->known[role]));
    }
    return NULL;
}

/* Reads the types of the inputs or of the outputs. A tensor that the node omits has none. */
static ort_status read_types(struct node *node, const ort_node *source, bool of_inputs) {
    const ort_api *api = node->api;
    for (size_t i = 0; i < (of_inputs ? node->inputs : node->outputs); i++) {
        unsigned role = of_inputs ? node->signature->inputs[i] : node->signature->outputs[i];
        ort_type *type;
        const ort_layout *layout;
        if (!succeeded(api, of_inputs ? api->KernelInfo_GetInputTypeInfo(source, i, &type)
                                      : api->KernelInfo_GetOutputTypeInfo(source, i, &type)))
            continue;
        const char *name = of_inputs ? INPUT_NAMES[role] : "an output";
        ort_status status = api->CastTypeInfoToTensorInfo(type, &layout);
        if (!status) status = read_type(node, layout, name, &node->known[role].type);
        api->ReleaseTypeInfo(type);
        if (status) return status;
    }
    return NULL;
}

/* Where ONNX Runtime has no float16 kernels, it runs a whole chain of nodes in float32. A kernel
 * that took the norm in float16 would cut that chain, and a sum such as 40000 + 40000 would reach
 * it as Inf. Which chains are widened differs by release and by core. */
static ort_status refuse_float16(const struct node *node) {
    for (unsigned role = X; role < TENSORS; role++)
        if (node->signature->domain != OWN_DOMAIN && node->known[role].type == ARMNORM_FLOAT16)
            return armnorm_refuse(
                node,
                "float16 nodes of %s are not served, as they could overflow where ONNX Runtime's "
                "do not. Set the options' entry armnorm.nodes to own before you register the "
                "library",
                node->signature->name);
    return NULL;
}

ort_status armnorm_create_node(const struct signature *signature, const ort_api *api,
                               const ort_node *source, void **result) {
    struct node node = {.api = api, .signature = signature};
    ORT_TRY(read_attributes(&node, source));
    ORT_TRY(api->KernelInfo_GetInputCount(source, &node.inputs));
    ORT_TRY(api->KernelInfo_GetOutputCount(source, &node.outputs));
    if (node.inputs > role_count(signature->inputs) ||
        node.outputs > role_count(signature->outputs))
        return armnorm_refuse(&node, "%s has an unknown input or output", signature->name);
    ORT_TRY(read_types(&node, source, true));
    ORT_TRY(read_types(&node, source, false));
    ORT_TRY(refuse_float16(&node));
    ORT_TRY(read_constants(&node, source));
    if (!(*result = malloc(sizeof node))) return api->CreateStatus(ORT_FAIL, "armnorm: no memory");
    memcpy(*result, &node, sizeof node);
    return NULL;
}
