/* One node of a model. operators.c says which kinds there are, node.c reads its attributes and
 * tensors, and compute.c runs it. */
#pragma once

#include "onnxruntime/c_api.h"
#include "onnxruntime/shape.h"
#include "runtime/plan.h"

enum domain { OWN_DOMAIN, ONNX_DOMAIN, MICROSOFT_DOMAIN, DOMAINS };
enum norm_kind { LAYER_NODE, RMS_NODE, LP_NODE, GROUP_NODE, INSTANCE_NODE };

/* A node's tensors have a job's roles, and one more: TOTAL = X + RESIDUAL + ADDEND. */
enum { ADDEND = ROLES, TENSORS };

struct signature {
    const char *name;
    enum domain domain;
    /* Of armnorm's own, the version that added it. Of the others, the newest that is served: a
     * later one may mean something else, and is left to ONNX Runtime. */
    int version;
    enum norm_kind kind;
    unsigned inputs[6], outputs[5]; /* roles; after the first, a 0 ends the list */
};

/* Version 2 added the operators that end in an activation. */
static inline bool has_activation(const struct signature *signature) {
    return signature->domain == OWN_DOMAIN && signature->version == 2;
}

static inline size_t role_count(const unsigned *roles) {
    size_t count = 1;
    while (roles[count]) count++;
    return count;
}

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
    int is_constant[TENSORS];
    struct tensor known[TENSORS];
};

static inline bool is_by_channel(const struct node *node) {
    return node->signature->kind == GROUP_NODE || node->signature->kind == INSTANCE_NODE;
}

static const char *const INPUT_NAMES[TENSORS] = {[X] = "X",
                                                 [WEIGHT] = "scale",
                                                 [BIAS] = "bias",
                                                 [RESIDUAL] = "residual",
                                                 [ADDEND] = "the sum's bias"};

/* A domain with its operators in it. It is never released, as it must outlive every session. */
ort_status armnorm_create_domain(const ort_api *, enum domain, ort_domain **);

/* Chooses the domains that this thread registers from now on, with one bit for each. With 0, the
 * options' entry armnorm.nodes chooses. */
void armnorm_choose_domains(unsigned domains);

/* How many nodes of each operator this thread has created so far, as "LayerNorm=2 RMSNorm=0 ". */
void armnorm_count_nodes(char *text, size_t size);

/* Reads and checks the attributes. The result is released with free(). */
ort_status armnorm_create_node(const struct signature *, const ort_api *, const ort_node *,
                               void **node);

/* Only reads the node, so that any number of runs may share it. */
ort_status armnorm_run_node(void *node, ort_context *);

/* These two fill in `tensors`, which is indexed by role. An output's shape must be set before. */
ort_status armnorm_read_inputs(const struct node *, const ort_context *, struct tensor *tensors);
ort_status armnorm_allocate_outputs(const struct node *, ort_context *, struct tensor *tensors);

__attribute__((cold, format(printf, 2, 3))) ort_status armnorm_refuse(const struct node *,
                                                                      const char *format, ...);
