/* Runs a node: reads its inputs, prepares it unless their shapes are those of its last run,
 * allocates its outputs, and runs its plans. */
#include <stdlib.h>
#include <string.h>

#include "onnxruntime/node.h"

/* ONNX Runtime does not tell how many threads it has. They take the tasks as they come free. */
enum { MAX_TASKS = 64 };

struct run {
    const struct node *node;
    ort_context *context;
    struct shape shapes[TENSORS]; /* of the inputs that are not constant */
    unsigned copied_shapes;       /* the roles whose sizes must be freed */
    void *data[TENSORS];
    ort_status status; /* of the thread pool */
};

/* ---- Tensors ---- */

static ort_status read_input(struct run *run, unsigned role) {
    const struct node *node = run->node;
    const ort_api *api = node->runtime.api;
    struct shape *shape = &run->shapes[role];
    ort_value *value;
    ORT_TRY(api->KernelContext_GetInput(run->context, node->indices[role], &value));
    ORT_TRY(api->GetTensorMutableData(value, &run->data[role]));
    /* Copying a shape allocates several times, which takes as long as the norm of one token. */
    if (node->runtime.release >= ORT_LENDS_SHAPES)
        return api->GetTensorElementTypeAndShapeDataReference(value, &(int){0}, &shape->sizes,
                                                              &shape->rank);
    shape->sizes = NULL;
    run->copied_shapes |= BIT(role);
    return armnorm_copy_tensor_shape(node, value, shape);
}

static ort_status allocate_output(struct run *run, unsigned role, const struct shape *shape) {
    const ort_api *api = run->node->runtime.api;
    ort_value *value;
    ORT_TRY(api->KernelContext_GetOutput(run->context, run->node->indices[role], shape->sizes,
                                         shape->rank, &value));
    return api->GetTensorMutableData(value, &run->data[role]);
}

/* ---- Plans ---- */

static void run_on_pool(void *address, void (*work)(void *, size_t), void *argument, size_t count) {
    struct run *run = address;
    const ort_api *api = run->node->runtime.api;
    if (run->status) return;
    run->status = api->KernelContext_ParallelFor(run->context, work, count, 0, argument);
}

static ort_status run_plans(struct run *run, const struct prepared *prepared) {
    const struct node *node = run->node;
    struct armnorm_threads pool = {MAX_TASKS, run_on_pool, run};
    for (size_t i = 0; i < node->step_count; i++) {
        const struct step *step = &node->steps[i];
        char *data[ROLES] = {0};
        EACH_ROLE(role, step->roles) data[role] = run->data[step->tensors[role]];
        enum armnorm_status status =
            armnorm_run_plan(&prepared->plans[i], data, node->epsilon, &pool, THREAD_ELEMENTS);
        if (run->status) return run->status;
        ORT_TRY(job_status(node, status));
    }
    return NULL;
}

static ort_status run_plans_with_scratch(struct run *run, const struct prepared *prepared) {
    const struct node *node = run->node;
    size_t count = element_count(&prepared->shapes[Y]);
    int type = job_type(node, TOTAL);
    void *output = has(node, TOTAL) ? run->data[TOTAL] : NULL;
    void *scratch = run->data[TOTAL] = malloc(larger(count, 1) * type_size(type));
    if (!scratch) return no_memory(node->runtime.api);
    ort_status status = run_plans(run, prepared);
    if (!status && output) armnorm_convert(node->types[TOTAL], output, type, scratch, count);
    free(scratch);
    return status;
}

static ort_status run_prepared(struct run *run, const struct prepared *prepared) {
    const struct node *node = run->node;
    EACH_ROLE(role, node->constants) run->data[role] = node->constant_data[role];
    EACH_ROLE(role, node->present & OUTPUTS)
        ORT_TRY(allocate_output(run, role, &prepared->shapes[role]));

    /* SkipSimplifiedLayerNormalization has an output for the mean that it subtracts, which is 0. */
    if (has(node, MEAN) && node->signature->kind == RMS_NODE && run->data[MEAN])
        memset(run->data[MEAN], 0,
               element_count(&prepared->shapes[MEAN]) * type_size(node->types[MEAN]));

    if (node->sums_in_scratch) return run_plans_with_scratch(run, prepared);
    if (!has(node, TOTAL)) run->data[TOTAL] = run->data[Y];
    return run_plans(run, prepared);
}

/* ---- The whole ---- */

/* `prepared` is what an earlier run left, or NULL. It is replaced if it is for other shapes. */
static ort_status run_with(struct run *run, struct prepared **prepared) {
    const struct node *node = run->node;
    bool fits = *prepared;
    EACH_ROLE(role, node->present & ~OUTPUTS & ~node->constants) {
        ORT_TRY(read_input(run, role));
        fits = fits && same_shape(&run->shapes[role], &(*prepared)->shapes[role]);
    }
    if (!fits) {
        free(*prepared);
        *prepared = NULL;
        EACH_ROLE(role, node->constants) run->shapes[role] = node->constant_shapes[role];
        ORT_TRY(armnorm_prepare_node(node, run->shapes, prepared));
    }
    return run_prepared(run, *prepared);
}

ort_status armnorm_run_node(void *address, ort_context *context) {
    struct node *node = address;
    struct run run; /* clearing its arrays would slow a small node down */
    run.node = node;
    run.context = context;
    run.copied_shapes = 0;
    run.status = NULL;

    /* Many threads may run one session at once. A run takes the prepared plans out of the node
     * while it uses them, so a second run finds none and prepares its own. */
    struct prepared *prepared =
        atomic_exchange_explicit(&node->prepared, NULL, memory_order_acquire);
    ort_status status = run_with(&run, &prepared);
    free(atomic_exchange_explicit(&node->prepared, prepared, memory_order_acq_rel));

    EACH_ROLE(role, run.copied_shapes) free(run.shapes[role].sizes);
    return status;
}
