/* One node of a model. operators.c says which kinds there are, node.c reads its attributes and
 * tensors, and compute.c runs it. */
#ifndef ARMNORM_ONNXRUNTIME_NODE_H
#define ARMNORM_ONNXRUNTIME_NODE_H

#include "onnxruntime/operators.h"
#include "onnxruntime/shape.h"

struct tensor {
    void *data; /* NULL if the node has no such tensor */
    int type;   /* an enum armnorm_type */
    struct shape shape;
};

struct node {
    const ort_api *api;
    const struct signature *signature;
    int operation, activation;
    float epsilon;
    bool has_axis; /* and else it has axes */
    int64_t axis, groups, axes[MAX_RANK];
    size_t axis_count, inputs, outputs;
    /* Asking for a tensor's type and shape allocates, so what cannot change is asked for once: all
     * of a constant input's, and an output's type. */
    bool is_constant[ROLES];
    struct tensor known[ROLES];
};

static inline bool is_by_channel(const struct node *node) {
    return node->signature->kind == GROUP_NODE || node->signature->kind == INSTANCE_NODE;
}

/* Reads and checks the attributes. The result is released with free(). */
ort_status armnorm_create_node(const struct signature *, const ort_api *, const ort_node *,
                               void **node);

/* Only reads the node, so that any number of runs may share it. */
ort_status armnorm_run_node(void *node, ort_context *);

/* These two fill in `tensors`, which is indexed by role. An output's shape must be set before. */
ort_status armnorm_read_inputs(const struct node *, const ort_context *, struct tensor *tensors);
ort_status armnorm_allocate_outputs(const struct node *, ort_context *, struct tensor *tensors);

const char *armnorm_input_name(enum role);

__attribute__((cold, format(printf, 2, 3))) ort_status armnorm_refuse(const struct node *,
                                                                      const char *format, ...);

#endif
