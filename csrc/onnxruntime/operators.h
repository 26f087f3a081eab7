/* The operators that the library offers to ONNX Runtime. */
#ifndef ARMNORM_ONNXRUNTIME_OPERATORS_H
#define ARMNORM_ONNXRUNTIME_OPERATORS_H

#include "onnxruntime/c_api.h"

enum domain { OWN_DOMAIN, ONNX_DOMAIN, MICROSOFT_DOMAIN, DOMAINS };
enum norm_kind { LAYER_NODE, RMS_NODE, LP_NODE, GROUP_NODE, INSTANCE_NODE };

/* What a tensor is for: SUM = X + RESIDUAL + ADDEND, and Y = normalised(SUM) * SCALE + BIAS. */
enum role { NO_ROLE, X, SCALE, BIAS, RESIDUAL, ADDEND, Y, SUM, INV_STD, MEAN, ROLES };

enum { MAX_INPUTS = 5, MAX_OUTPUTS = 4 };

struct signature {
    const char *name;
    enum domain domain;
    /* Of armnorm's own, the version that added it. Of the others, the newest that is served: a
     * later one may mean something else, and is left to ONNX Runtime. */
    int version;
    enum norm_kind kind;
    enum role inputs[MAX_INPUTS + 1], outputs[MAX_OUTPUTS + 1]; /* each ends in NO_ROLE */
};

/* Version 2 added the operators that end in an activation. They have names of their own, since an
 * older library would ignore a new attribute. */
static inline bool has_activation(const struct signature *signature) {
    return signature->domain == OWN_DOMAIN && signature->version == 2;
}

static inline size_t role_count(const enum role *roles) {
    size_t count = 0;
    while (roles[count]) count++;
    return count;
}

/* A domain with its operators in it. It is never released, as it must outlive every session. */
ort_status armnorm_create_domain(const ort_api *, enum domain, ort_domain **);

/* How many nodes of each operator this thread has created so far, as "LayerNorm=2 RMSNorm=0 ". */
void armnorm_count_nodes(char *text, size_t size);

#endif
