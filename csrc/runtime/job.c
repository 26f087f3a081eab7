/* The general entry point. */
#include <math.h>

#include "runtime/plan.h"

/* An earlier release's job ends sooner. A later one's must ask for nothing that we do not know. */
static bool has_known_size(const struct armnorm_job *job) {
    enum { LEAST = offsetof(struct armnorm_job, threads) + sizeof(void *) };
    if (!job || job->size < LEAST || job->size > 8 * sizeof *job) return false;
    for (size_t i = sizeof *job; i < job->size; i++)
        if (((const char *)job)[i]) return false;
    return true;
}

enum armnorm_status armnorm_run(const struct armnorm_job *job) {
    if (!has_known_size(job)) return ARMNORM_BAD_SIZE;
    struct armnorm_job padded;
    if (job->size < sizeof padded) job = memcpy(memset(&padded, 0, sizeof padded), job, job->size);
    if (!(job->eps >= 0 && job->eps < INFINITY)) return ARMNORM_BAD_EPS;
    struct plan plan;
    enum armnorm_status status = armnorm_make_plan(job, &plan);
    if (status != ARMNORM_OK) return status;
    char *data[ROLES];
    for (enum role role = X; role < ROLES; role++) data[role] = array_of(job, role)->data;
    if (armnorm_overlaps(&plan, data)) return ARMNORM_OVERLAP;
    return armnorm_run_plan(&plan, data, fabs(job->eps), job->threads, THREAD_ELEMENTS);
}
