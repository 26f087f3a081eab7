/* The portable sum and apply microkernels for a tile in rows. They take one row at a time.
 *
 * A backend that defines HAS_STREAMING gives
 * stream_vec(type, to, v) and fence_streams(). */
#pragma once

/* One row of a tile, in locals that no store can alias. */
struct row {
    enum dtype x_type, y_type;
    const char *x, *residual, *weight, *bias;
    char *y, *total;
    struct terms by;
};

/* Far beyond the cache, summing and applying would take turns at memory, one reading and one
 * writing. So each asks for the same columns of a batch to come, which may be past x's end. */
INLINE void prefetch(const char *x, size_t ahead, size_t bytes) {
    for (size_t at = 0; at < bytes; at += CACHE_LINE)
        __builtin_prefetch((const void *)((uintptr_t)x + ahead + at));
}

INLINE size_t to_next_batch(const struct tile *tile) { return tile->rows * (size_t)tile->x.stride; }

/* ---- Sums. arch/scalar/matrix_norm_row.c adds in this order too. ---- */

INLINE void load_deviations(size_t column, size_t width, unsigned flags, const struct row *at,
                            step d) {
    step addend;
    load(at->x_type, at->x, column, width, d);
    if (flags & ADDS) {
        load(REAL, at->residual, column, width, addend);
        EACH_VECTOR(k) d[k] += addend[k];
    }
    if (flags & KEEPS) store(REAL, at->total, column, width, d);
    deviate(flags, width, &at->by, d);
}

INLINE void sum_step(size_t column, size_t width, unsigned flags, const struct row *at,
                     step sums[SUMS]) {
    step d;
    load_deviations(column, width, flags, at, d);
    accumulate(flags, width, d, sums);
}

/* The elements after the last whole vector. Only the fallback has rows under one vector. */
INLINE void sum_tail(size_t end, unsigned flags, const struct row *at, step sums[SUMS]) {
    step d;
    if (flags & SCALED && end < LANES) {
        real padded[LANES] = {0};
        read_elements(at->x_type, at->x, padded + LANES - end, end);
        load(REAL, padded, 0, LANES, d);
        deviate(flags, LANES, &at->by, d);
    } else {
        load_deviations(end - LANES, LANES, flags & ~ADDS, at, d);
    }
    d[0] *= last_lanes(end % LANES);
    accumulate(flags, LANES, d, sums);
}

INLINE vec combine(enum statistic sum, vec a, vec b) {
    if (sum == ABSMAX) return max_magnitude(a, b);
    return a + b;
}

INLINE real combine_lanes(enum statistic sum, vec v) {
    if (sum != ABSMAX) return sum_lanes(v);
    real lanes[LANES];
    memcpy(lanes, &v, sizeof lanes);
    UNROLL(i, LANES) lanes[0] = greater_magnitude(lanes[0], lanes[i]);
    return lanes[0];
}

INLINE void sum_block_of_row(unsigned flags, const struct row *at, size_t column, size_t end,
                             real totals[SUMS]) {
    step sums[SUMS];
    UNROLL(s, SUMS) fill(sums[s], 0);
    for (; end - column >= STEP; column += STEP) sum_step(column, STEP, flags, at, sums);
    UNROLL(s, SUMS)
        sums[s][0] =
            combine(s, combine(s, sums[s][0], sums[s][1]), combine(s, sums[s][2], sums[s][3]));
    for (; end - column >= LANES; column += LANES) sum_step(column, LANES, flags, at, sums);
    if (end % LANES) sum_tail(end, flags, at, sums);
    UNROLL(s, SUMS) totals[s] = flags & 1 << s ? combine_lanes(s, sums[s][0]) : 0;
}

INLINE void sum_blocks_of_row(unsigned flags, const struct tile *tile, const struct row *at,
                              real totals[SUMS]) {
    size_t length = tile->length, size = element_size(at->x_type);
    real block[SUMS], compensation[SUMS] = {0};
    for (size_t column = 0, end; column < length; column = end) {
        end = smaller(column + BLOCK, length);
        if (tile->beyond_cache)
            prefetch(at->x + column * size, to_next_batch(tile), (end - column) * size);
        sum_block_of_row(flags, at, column, end, block);
        UNROLL(s, SUMS) add_partial(s, &totals[s], &compensation[s], block[s]);
    }
}

MICROKERNEL(sum_each_row) {
    size_t length = tile->length;
    /* The commonest sums of one block get a copy of the code with less set-up. */
    bool one_block =
        (flags == MOMENTS || flags == TAKES_SQUARES) && length <= BLOCK && !tile->beyond_cache;
    assert((length >= LANES || flags & SCALED) && (length % LANES == 0 || !(flags & ADDS)));
    for (size_t row = 0; row < tile->rows; row++) {
        struct row at = {x_type, y_type, .x = row_at(&tile->x, row)};
        if (flags & ADDS) at.residual = row_at(&tile->residual, row);
        if (flags & KEEPS) at.total = row_at(&tile->total, row);
        if (flags & SCALED) fill(at.by.scale, statistic(statistics, SCALE)[row]);
        if (flags & CENTRED) fill(at.by.centre, statistic(statistics, CENTRE)[row]);
        real totals[SUMS] = {0};
        if (one_block)
            sum_block_of_row(flags, &at, 0, length, totals);
        else
            sum_blocks_of_row(flags, tile, &at, totals);
        UNROLL(s, SUMS)
            if (flags & 1 << s) statistic(statistics, s)[row] = totals[s];
    }
}

/* ---- Apply ---- */

INLINE void begin_row(struct row *at, unsigned flags, const struct tile *tile,
                      struct statistics statistics, size_t row) {
    at->x = row_at(&tile->x, row);
    at->y = row_at(&tile->y, row);
    if (flags & SCALED) fill(at->by.scale, statistic(statistics, SCALE)[row]);
    if (flags & CENTRED) fill(at->by.centre, statistic(statistics, CENTRE)[row]);
    if (flags & SHIFTED) fill(at->by.shift, statistic(statistics, SHIFT)[row]);
    fill(at->by.rstd, statistic(statistics, RSTD)[row]);
    if (flags & UNIFORM) {
        fill(at->by.weight, weight_at(tile, row, 0));
        fill(at->by.bias, bias_at(tile, row, 0));
    } else {
        if (flags & WEIGHTED) at->weight = row_at(&tile->weight, row);
        if (flags & BIASED) at->bias = row_at(&tile->bias, row);
    }
}

INLINE void compute_step(size_t column, size_t width, unsigned flags, struct row *at, step z) {
    load(at->x_type, at->x, column, width, z);
    if (flags & WEIGHTED && !(flags & UNIFORM))
        load(REAL, at->weight, column, width, at->by.weight);
    if (flags & BIASED && !(flags & UNIFORM)) load(REAL, at->bias, column, width, at->by.bias);
    transform(flags, width, &at->by, z);
}

INLINE void apply_step(size_t column, size_t width, unsigned flags, struct row *at) {
    step z;
    compute_step(column, width, flags, at, z);
    store(at->y_type, at->y, column, width, z);
}

/* For rows of any length. */
MICROKERNEL(apply_each_row) {
    for (size_t row = 0, length = tile->length; row < tile->rows; row++) {
        struct row at = {.x_type = x_type, .y_type = y_type};
        begin_row(&at, flags, tile, statistics, row);
        IN_STEPS(length, apply_step, flags, &at);
    }
}

#ifndef HAS_ROW_MICROKERNELS
#ifdef HAS_STREAMING
INLINE void apply_step_beyond_cache(size_t column, size_t width, unsigned flags, struct row *at,
                                    size_t ahead, bool streamed) {
    size_t size = element_size(at->x_type);
    step z;
    prefetch(at->x + column * size, ahead, width * size);
    compute_step(column, width, flags, at, z);
    if (streamed)
        EACH_VECTOR(k) stream_vec(at->y_type, at->y + (column + k * LANES) * size, z[k]);
    else
        store(at->y_type, at->y, column, width, z);
}
#endif

/* For rows of whole vectors. Writing one around the cache saves reading y first. All of it must be
 * written so, since a cache line that takes both kinds of store is very slow. */
MICROKERNEL(apply_rows) {
    const struct tile own = *tile; /* a copy that no store can alias */
    size_t length = own.length;
    struct row at = {.x_type = x_type, .y_type = y_type};
    assert(length % LANES == 0);
#ifdef HAS_STREAMING
    bool streams = own.x.data != own.y.data && (uintptr_t)own.y.data % 16 == 0 &&
                   own.y.stride % (LANES * element_size(y_type)) == 0;
    if (x_type == y_type && UNLIKELY(own.beyond_cache)) {
        for (size_t row = 0; row < own.rows; row++) {
            begin_row(&at, flags, &own, statistics, row);
            IN_VECTORS(length, apply_step_beyond_cache, flags, &at, 2 * to_next_batch(&own),
                       streams);
        }
        return;
    }
#endif
    for (size_t row = 0; row < own.rows; row++) {
        begin_row(&at, flags, &own, statistics, row);
        IN_VECTORS(length, apply_step, flags, &at);
    }
}

MICROKERNEL(sum_rows) { sum_each_row(flags, x_type, y_type, tile, statistics); }

/* A backend with its own sum_rows and apply_rows defines HAS_ROW_MICROKERNELS, and these. */
enum {
    ROWS_TOGETHER = 1,       /* that the two take at once */
    PREFETCHED_BYTES = 4096, /* in a batch, if the job is beyond the cache */
    KEEPS_FLOAT16 = false,   /* whether widening it twice costs more than keeping it as reals */
    RUNS_IN_ORDER = false,   /* whether in-order cores matter */
};
#endif
