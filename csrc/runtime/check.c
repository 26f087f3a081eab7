/* The jobs that make no sense, and what to say of them. */
#include <math.h>

#include "runtime/plan.h"

static bool has_valid_shape(const struct armnorm_job *job) {
    if (job->rank > ARMNORM_MAX_AXES || (job->rank && !job->shape)) return false;
    if (job->rank < ARMNORM_MAX_AXES && job->axes >> job->rank) return false;
    ptrdiff_t elements = 1;
    for (size_t a = 0; a < job->rank; a++)
        if (__builtin_mul_overflow(elements, larger(job->shape[a], 1), &elements)) return false;
    return true;
}

static bool may_have_type(enum role role, int given) {
    int type = unswapped(given);
    if (type < 0 || type > ARMNORM_BOOL) return false;
    if (BIT(role) & STATISTICS) return type == ARMNORM_FLOAT32 || type == ARMNORM_FLOAT64;
    if (role == WHERE) return !is_float(type);
    if (role == Y && (type == ARMNORM_INT8 || type == ARMNORM_UINT8)) return true;
    return is_float(type) || !(BIT(role) & OUTPUTS);
}

/* The arrays that an operation may have. */
static unsigned arrays_of(int operation) {
    if (operation == ARMNORM_STANDARDIZE)
        return BIT(X) | BIT(Y) | BIT(WHERE) | BIT(MEAN) | BIT(SPREAD);
    return VALUES | PARAMETERS |
           (operation == ARMNORM_LAYER_NORM ? STATISTICS
            : operation == ARMNORM_RMS_NORM ? BIT(INV_STD)
                                            : BIT(SPREAD));
}

#define REFUSE_UNKNOWN(type, field, last) \
    if (job->field < 0 || job->field > last) return false;

static bool has_valid_options(const struct armnorm_job *job) {
    EACH_CHOICE(REFUSE_UNKNOWN)
    if (job->operation == ARMNORM_STANDARDIZE)
        return !job->activation && job->ddof >= 0 && job->ddof < INFINITY;
    return !job->omit_nan && job->ddof == 0;
}

/* A statistic does not change along a row, so its strides there mean nothing. */
static bool is_broadcast(const struct armnorm_job *job, enum role role) {
    const ptrdiff_t *strides = array_of(job, role)->strides;
    for (size_t a = 0; strides && a < job->rank; a++)
        if (job->shape[a] > 1 && !strides[a] && !(BIT(role) & STATISTICS && job->axes >> a & 1))
            return true;
    return false;
}

enum armnorm_status armnorm_check_job(const struct armnorm_job *job, unsigned present) {
    if (!has_valid_options(job) || job->flags & ~(unsigned)ARMNORM_NO_OVERLAP ||
        !isfinite(job->weight_offset))
        return ARMNORM_BAD_OPERATION;
    if (!has_valid_shape(job)) return ARMNORM_BAD_SHAPE;
    EACH_ROLE(role, present)
        if (!may_have_type(role, array_of(job, role)->type)) return ARMNORM_BAD_TYPE;
    if (present & ~arrays_of(job->operation)) return ARMNORM_BAD_ARRAYS;
    if (job->gate.data && (job->residual.data || job->activation)) return ARMNORM_BAD_ARRAYS;
    for (size_t a = 0; a < job->rank; a++)
        if (!job->shape[a]) return ARMNORM_OK; /* an empty array may well be NULL */

    if (!job->x.data || !job->y.data || !job->residual.data != !job->total.data ||
        (job->weight_offset != 0 && !job->weight.data) || (job->gate_activation && !job->gate.data))
        return ARMNORM_BAD_ARRAYS;
    EACH_ROLE(role, present & OUTPUTS)
        if (is_broadcast(job, role)) return ARMNORM_OVERLAP;
    return ARMNORM_OK;
}

const char *armnorm_status_message(enum armnorm_status status) {
    switch (status) {
    case ARMNORM_OK: return "the job was done";
    case ARMNORM_BAD_SIZE:
        return "the job is NULL, its size is not set, or it needs a later release of armnorm";
    case ARMNORM_BAD_OPERATION:
        return "the operation, an activation or a flag is unknown or does not go with the others, "
               "weight_offset is not finite in the compute type, or ddof is negative or not finite";
    case ARMNORM_BAD_SHAPE:
        return "the shape is missing or too large, or `axes` names an axis that it lacks";
    case ARMNORM_BAD_EPS: return "eps must be finite and not negative";
    case ARMNORM_BAD_TYPE:
        return "an array's type is unknown, or not one that an array in its role can have";
    case ARMNORM_BAD_ARRAYS:
        return "x or y is missing, a residual lacks its total, an offset its weight or a "
               "gate_activation its gate, a gate has a residual or an activation beside it, or the "
               "operation has no use for an array that was given";
    case ARMNORM_OVERLAP: return "an output overlaps itself, or another array other than in place";
    case ARMNORM_NO_MEMORY: return "there is no memory for scratch space";
    }
    return "the status is unknown";
}
