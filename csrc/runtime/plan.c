/* From a job to its plan. The steps that need a file of their own are declared in plan.h. */
#include "runtime/plan.h"

#include <float.h>
#include <math.h>

static bool reads_double(const struct plan *plan, enum role role) {
    return plan->present & BIT(role) && read_as(plan->types[role]) == FLOAT64;
}

static void choose_compute_type(struct plan *plan) {
    bool adds = plan->present & BIT(RESIDUAL);
    plan->in_double = reads_double(plan, adds ? TOTAL : X) || reads_double(plan, GATE) ||
                      unswapped(plan->types[Y]) == FLOAT64;
    plan->adds_in_double =
        adds && !plan->in_double && (reads_double(plan, X) || reads_double(plan, RESIDUAL));
    plan->float64_parameters = 0;
    EACH_ROLE(role, plan->in_double ? 0 : plan->present & PARAMETERS)
        if (unswapped(plan->types[role]) == FLOAT64) plan->float64_parameters |= BIT(role);
}

/* Without a mask, a ddof or its std, standardize is layer norm, and takes all its fast paths. */
static void plan_standardize(const struct armnorm_job *job, struct plan *plan) {
    plan->tile.operation = LAYER_NORM;
    plan->tile.masked = job->where.data || job->omit_nan;
    plan->standardizes = plan->tile.masked || job->ddof != 0 || job->spread.data;
    plan->standardize =
        (struct standardize){.ddof = job->ddof, .fill = job->fill, .omits_nan = job->omit_nan != 0};
}

#define COPY_CHOICE(type, field, last) .field = (type)job->field,

enum armnorm_status armnorm_make_plan(const struct armnorm_job *job, struct plan *plan) {
    plan->present = 0;
    for (enum role role = X; role < ROLES; role++) {
        plan->types[role] = array_of(job, role)->type;
        if (array_of(job, role)->data) plan->present |= BIT(role);
    }
    enum armnorm_status status = armnorm_check_job(job, plan->present);
    if (status != ARMNORM_OK) return status;
    plan->tile = (struct tile){EACH_CHOICE(COPY_CHOICE)};
    plan->standardizes = false;
    if (job->operation == ARMNORM_STANDARDIZE) plan_standardize(job, plan);
    plan->weight_offset = job->weight_offset;
    plan->gates_first = plan->present & BIT(GATE) && !job->norm_before_gate;
    choose_compute_type(plan);
    if (!plan->in_double && fabs(job->weight_offset) > FLT_MAX) return ARMNORM_BAD_OPERATION;
    armnorm_arrange_axes(job, plan);
    if (is_empty(plan)) return ARMNORM_OK;

    armnorm_plan_staging(plan);
    plan->may_overlap = job->flags & ARMNORM_NO_OVERLAP ? 0 : plan->present & OUTPUTS;
    if (plan->may_overlap) armnorm_measure_extents(plan);
    return ARMNORM_OK;
}
