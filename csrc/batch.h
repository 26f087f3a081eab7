/* A backend's sum_rows and apply_rows, compiled once for every type and form. */
#pragma once

#include "statistics.h"

/* sum_rows takes at most a BLOCK of columns. This adds up the blocks of longer rows. */
INLINE void sum_blocks(unsigned form, enum element type, const struct job *job,
                       const struct batch *batch, const real *centres, batch_sums sums) {
    struct batch part = *batch;
    batch_sums block, lost;
    for (size_t done = 0; done < batch->length; done += BLOCK) {
        part.x = batch->x + done * element_size(type);
        part.length = smaller(batch->length - done, BLOCK);
        if (done && part.rows % ROW_LANES) pad_sums(*block, BATCH_ROWS, part.rows);
        sum_rows(form, type, job, &part, centres, done ? block : sums);
        for (size_t row = 0; done && row < part.rows; row += ROW_LANES) {
            EACH(s, SUMS)
                if (form & 1 << s) {
                    row_vec total = load_rows(sums[s] + row);
                    row_vec left_over = done == BLOCK ? (row_vec){0} : load_rows(lost[s] + row);
                    ADD_COMPENSATED(total, left_over, load_rows(block[s] + row));
                    store_rows(sums[s] + row, total);
                    store_rows(lost[s] + row, left_over);
                }
        }
    }
}

INLINE void sum_typed(enum element type, const struct job *job, const struct batch *batch,
                      const real *centres, batch_sums sums) {
    if (centres)
        sum_blocks(MOMENTS | CENTRED, type, job, batch, centres, sums);
    else
        WITH_SUMS(job->operation, sum_blocks, type, job, batch, NULL, sums);
}

PASS void sum_batch(const struct job *job, const struct batch *batch, const real *centres,
                    batch_sums sums) {
    WITH_ANY_TYPE(job->x.type, sum_typed, job, batch, centres, sums);
}

INLINE void apply_typed(enum element type, const struct job *job, const struct batch *batch,
                        const real *means, const real *factors) {
    WITH_PARAMETERS(job, apply_rows, type, job, batch, means, factors);
}

INLINE bool fits_apply_batch(const struct job *job) {
    return !job->channels && is_specialised(job->x.type, job->y.type);
}

PASS void apply_batch(const struct job *job, const struct batch *batch, const real *means,
                      const real *factors) {
    WITH_TYPE(job->x.type, apply_typed, job, batch, means, factors);
}

/* Called by each thread after its last apply_rows. */
INLINE void finish_streaming(const struct job *job) {
#ifdef HAS_STREAMING
    if (job->beyond_cache) fence_streams();
#endif
    (void)job;
}

INLINE struct batch whole_rows(const struct job *job, size_t first, size_t count) {
    return (struct batch){line_at(&job->x, first),
                          line_at(&job->y, first),
                          job->weight.data,
                          job->bias.data,
                          count,
                          job->length};
}
