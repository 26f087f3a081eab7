/* sum_rows and apply_rows, a row at a time, for a backend that does not write its own. */
#pragma once

#include "passes.h"

INLINE void sum_rows(unsigned form, enum element type, const struct job *job,
                     const struct batch *batch, const real *centres, batch_sums sums) {
    for (size_t row = 0; row < batch->rows; row++) {
        struct transform by = {.centre = same(form & CENTRED ? centres[row] : 0)};
        real totals[SUMS];
        sum_block(form, type, batch->x + (ptrdiff_t)row * job->x.stride, batch->length, &by,
                    totals);
        EACH(s, SUMS) if (form & 1 << s) sums[s][row] = totals[s];
    }
}

INLINE void apply_rows(unsigned form, enum element type,
                       const struct job *job, const struct batch *batch, const real *means,
                       const real *factors) {
    struct transform by = {.weight = each(batch->weight), .bias = each(batch->bias)};
    for (size_t row = 0; row < batch->rows; row++) {
        by.centre = same(form & CENTRED ? means[row] : 0);
        by.factor = same(factors[row]);
        apply_stretch(type, form | PARAMETERS_VARY,
                      batch->x + (ptrdiff_t)row * job->x.stride,
                      batch->y + (ptrdiff_t)row * job->y.stride, batch->length, &by);
    }
}
