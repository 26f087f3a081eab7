/* One node of a model. operators.c says which kinds there are, node.c creates one, prepare.c plans
 * its jobs for the shapes of its inputs, and compute.c runs it. */
#pragma once

#include <stdatomic.h>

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
    /* For armnorm's own operators, the version that added the operator. For the others, the newest
     * version that is served. A later one may mean something else, and is left to ONNX Runtime. */
    int version;
    enum norm_kind kind;
    /* Lists of roles. A 0 ends a list, except in the first place, where it is X. */
    unsigned inputs[6], outputs[5];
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

/* The ONNX Runtime that has loaded the library. A process may hold more than one. */
struct runtime {
    const ort_api *api;
    int release; /* 24 for 1.24 */
};

/* One of the jobs that compute a node. */
struct step {
    int operation, activation;
    unsigned roles;               /* the set of arrays that the job has */
    unsigned char tensors[ROLES]; /* which of the node's tensors each of those arrays is */
};

/* All that follows from the shapes of a node's inputs. It is one block, which free() releases. */
struct prepared {
    struct shape shapes[TENSORS];
    struct plan plans[]; /* one for each step */
};

/* The arrays are indexed by role. Only `prepared` changes once the node is created. */
struct node {
    struct runtime runtime;
    const struct signature *signature;
    struct prepared *_Atomic prepared; /* for the shapes of the last run, or NULL */

    unsigned present, constants;    /* sets of roles */
    unsigned char indices[TENSORS]; /* among the node's inputs or outputs */
    size_t step_count;
    struct step steps[2];
    bool sums_in_scratch; /* neither Y nor the output TOTAL can hold the sum on its way */
    float epsilon;
    void *constant_data[TENSORS];
    struct shape constant_shapes[TENSORS];
    int types[TENSORS]; /* each an enum armnorm_type */

    int operation, activation;
    int64_t groups; /* 0 unless the node is a group norm */
    /* A row's axes are those in `axes`. If there are none, `axis` is the first of a row's axes, or
     * in group and instance norm the channels' axis. */
    int64_t axis;
    size_t axis_count;
    int64_t *axes;
};

static inline bool has(const struct node *node, unsigned role) { return node->present & BIT(role); }

/* The type that a tensor has in the jobs. A sum of 16-bit values is normalised before it is
 * rounded, as in ONNX Runtime's own kernels. */
static inline int job_type(const struct node *node, unsigned role) {
    if (role != TOTAL) return node->types[role];
    return node->types[X] == ARMNORM_FLOAT64 ? ARMNORM_FLOAT64 : ARMNORM_FLOAT32;
}

static inline bool is_by_channel(const struct node *node) {
    return node->signature->kind == GROUP_NODE || node->signature->kind == INSTANCE_NODE;
}

static const char *const INPUT_NAMES[TENSORS] = {[X] = "X",
                                                 [WEIGHT] = "scale",
                                                 [BIAS] = "bias",
                                                 [RESIDUAL] = "residual",
                                                 [ADDEND] = "the sum's bias"};

/* A domain with its operators in it. It is never released, as it must outlive every session. */
ort_status armnorm_create_domain(struct runtime, enum domain, ort_domain **);

/* Chooses the domains that this thread registers from now on, with one bit for each. With 0, the
 * options' entry armnorm.nodes chooses. */
void armnorm_choose_domains(unsigned domains);

/* How many nodes of each operator this thread has created so far, as "LayerNorm=2 RMSNorm=0 ". */
void armnorm_count_nodes(char *text, size_t size);

/* Reads and checks all that is fixed when a model loads: attributes, types and constant inputs. */
ort_status armnorm_create_node(const struct signature *, struct runtime, const ort_node *,
                               void **node);
void armnorm_destroy_node(void *node);

ort_status armnorm_prepare_node(const struct node *, const struct shape inputs[TENSORS],
                                struct prepared **);

/* Any number of threads may run a node at once. */
ort_status armnorm_run_node(void *node, ort_context *);

/* The shape's sizes must be NULL before. The caller frees them, even after a failure. */
ort_status armnorm_copy_tensor_shape(const struct node *, const ort_value *, struct shape *);

__attribute__((cold, format(printf, 2, 3))) ort_status armnorm_refuse(const struct node *,
                                                                      const char *format, ...);

static inline ort_status no_memory(const ort_api *api) {
    return api->CreateStatus(ORT_FAIL, "armnorm: there is not enough memory");
}

static inline ort_status job_status(const struct node *node, enum armnorm_status status) {
    return status == ARMNORM_OK ? NULL : armnorm_refuse(node, "%s", armnorm_status_message(status));
}
