/* Running one tile of a plan: staging in, the kernel, staging out. */
#pragma once

#include "runtime/plan.h"

/* What one thread keeps from tile to tile. */
struct worker {
    const struct plan *plan;
    const struct backend *backend;
    const struct team *team; /* set if the threads share each tile instead of the tiles */
    double eps;
    char *scratch;
    const char *in_scratch[2]; /* where the weight and bias that are staged there came from */
};

/* Runs `rows` rows, whose first elements are at `data`. */
void armnorm_run_tile(struct worker *worker, char *const data[ROLES], size_t rows);

/* Whether float would lose a float64 parameter of the rows at `data`. They are `rows` rows of one
 * block, or with 0, all of the plan's. */
bool armnorm_needs_double(const struct plan *plan, char *const data[ROLES], size_t rows);
