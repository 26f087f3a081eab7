/* The sum microkernel on AArch64, for any type and flags. Each row has four accumulators for each
 * kind of sum, one to each vector of a step. It adds in the order of matrix_norm_row.c, whether it
 * is alone or among others. */
#pragma once

#include "arch/neon/microtile.h"

struct summing {
    const char *x[ROWS_TOGETHER], *residual[ROWS_TOGETHER];
    char *total[ROWS_TOGETHER];
    vec centres, ones, counted;
    step sums[ROWS_TOGETHER], squares[ROWS_TOGETHER]; /* `sums` also serves for the absmax */
};

enum place {
    FIRST, /* step of a block, which sets the accumulators and so saves clearing them */
    LATER,
    TAIL, /* a last vector, some of whose lanes were counted already */
};

INLINE vec join(unsigned flags, vec a, vec b) {
    if (flags & ZERO_TEST) return (vec)((uint32x4_t)a | (uint32x4_t)b);
    return flags & TAKES_ABSMAX ? max_magnitude(a, b) : a + b;
}

/* To another register. An accumulator that shared a load's or a store's four would keep all four
 * busy. */
INLINE vec moved(vec v) {
    vec copy;
    __asm__("mov %0.16b, %1.16b" : "=&w"(copy) : "w"(v));
    return copy;
}

/* Summing 16-bit elements as they are. A product of two is exact in float, so no bit changes. */
INLINE bool sums_packed(unsigned flags, enum dtype type) {
    return NEWER_INSTRUCTIONS && type != REAL && (flags == MOMENTS || flags == TAKES_SQUARES);
}

INLINE void sum_packed(unsigned flags, enum dtype type, struct microtile mt, enum place place,
                       const vec packed[], struct summing *at) {
    EACH_STEP(i) {
        vec *sums = at->sums[row_of(mt, i)], *squares = at->squares[row_of(mt, i)];
        UNROLL(k, STEP_VECTORS) {
            vec pair = packed[i + k / 2 * 2];
            if (place == FIRST && column_of(mt, i) == 0) sums[k] = squares[k] = splat(-0.0f);
            squares[k] = multiply_add_half(type, k % 2, pair, pair, squares[k]);
            if (flags & TAKES_SUM)
                sums[k] = multiply_add_half(type, k % 2, pair, at->ones, sums[k]);
        }
    }
}

INLINE void interleave(vec v[2]) {
    vec even = v[0], odd = v[1];
    v[0] = vzip1q_f32(even, odd);
    v[1] = vzip2q_f32(even, odd);
}

/* Puts bfloat16's even and odd columns back in their order. */
INLINE void finish_packed(enum dtype type, size_t rows, struct summing *at) {
    if (type != BFLOAT16) return;
    UNROLL(r, rows)
        UNROLL(k, 2) interleave(at->sums[r] + 2 * k), interleave(at->squares[r] + 2 * k);
}

INLINE void sum_microtile(unsigned flags, enum dtype type, struct microtile mt, enum place place,
                          struct summing *at) {
    size_t width = width_of(mt);
    vec d[MICROTILE_VECTORS], kept[MICROTILE_VECTORS];
    load_microtile(type, at->x, mt, d);
    if (sums_packed(flags, type) && width == STEP) return sum_packed(flags, type, mt, place, d, at);
    unpack_microtile(type, mt, d);
    if (flags & ADDS)
        EACH_STEP(i) {
            step addend;
            const char **residual = &at->residual[row_of(mt, i)];
            if (type == REAL)
                load_advance(REAL, residual, width, addend);
            else /* widening leaves no four registers in a row */
                EACH_VECTOR(k) load_advance(REAL, residual, LANES, addend + k);
            EACH_VECTOR(k) d[i + k] = IN_ORDER(d[i + k] + addend[k]);
        }

    EACH_OF_MICROTILE(i) kept[i] = d[i];
    if (flags & CENTRED)
        EACH_OF_MICROTILE(i) d[i] = minus_lane(d[i], at->ones, at->centres, row_of(mt, i));
    if (flags & (ABSOLUTE | TAKES_ABSMAX) && !(flags & ZERO_TEST))
        EACH_OF_MICROTILE(i) d[i] = IN_ORDER(absolute(d[i]));
    if (place == TAIL)
        EACH_OF_MICROTILE(i) d[i] *= at->counted;
    EACH_STEP(i) {
        vec *sums = at->sums[row_of(mt, i)], *squares = at->squares[row_of(mt, i)];
        const vec *term = d + i;
        bool first = place == FIRST && column_of(mt, i) == 0;
        if (flags & TAKES_SQUARES)
            EACH_VECTOR(k)
                squares[k] = IN_ORDER(first ? term[k] * term[k]
                                            : multiply_add(term[k], term[k], squares[k]));
        if (flags & (TAKES_SUM | TAKES_ABSMAX))
            EACH_VECTOR(k)
                sums[k] = IN_ORDER(!first ? join(flags, sums[k], term[k])
                                   : flags & KEEPS || !(flags & TAKES_SQUARES) ? moved(term[k])
                                                                               : term[k]);
    }
    if (flags & KEEPS) store_microtile(REAL, at->total, mt, kept);
}

INLINE void move_cursors(unsigned flags, enum dtype type, size_t rows, ptrdiff_t columns,
                         struct summing *at) {
    UNROLL(r, rows) {
        advance(&at->x[r], type, columns);
        if (flags & ADDS) advance(&at->residual[r], REAL, columns);
    }
}

INLINE void sum_columns_of(unsigned flags, enum dtype type, size_t rows, size_t columns,
                           enum place place, struct summing *at) {
    size_t count = microtiles_in(rows, columns);
    UNROLL(index, count) sum_microtile(flags, type, microtile_of(rows, columns, index), place, at);
    move_cursors(flags, type, rows, 0, at); /* gcc would index all rows from one of them */
}

/* How far it is to the same columns of the next batch, if the job is beyond the cache. */
struct lookahead {
    bool wanted;
    ptrdiff_t x, residual;
};

/* Into L2: a core has few buffers for filling L1, and this batch has to stay there. */
INLINE void prefetch_step(unsigned flags, size_t rows, struct lookahead ahead,
                          const struct summing *at) {
    UNROLL(r, rows) {
        __builtin_prefetch((const void *)((uintptr_t)at->x[r] + (uintptr_t)ahead.x), 0, 2);
        if (flags & ADDS)
            __builtin_prefetch(
                (const void *)((uintptr_t)at->residual[r] + (uintptr_t)ahead.residual), 0, 2);
    }
}

INLINE void fold(unsigned flags, size_t rows, struct summing *at, size_t into, size_t from) {
    UNROLL(r, rows) {
        at->sums[r][into] = join(flags, at->sums[r][into], at->sums[r][from]);
        at->squares[r][into] += at->squares[r][from];
    }
}

/* Returns the sums of one block: the rows' plain ones first, then their squares. */
INLINE vec sum_block(unsigned flags, enum dtype type, size_t rows, size_t left,
                     struct lookahead ahead, struct summing *at) {
    size_t iteration = ROWS_TOGETHER / rows * STEP; /* 64 elements to a branch */
    sum_columns_of(flags, type, rows, STEP, FIRST, at), left -= STEP;
    if (!UNLIKELY(ahead.wanted))
        for (; left >= iteration; left -= iteration)
            sum_columns_of(flags, type, rows, iteration, LATER, at);
    /* Jobs beyond the cache take every step here, so the loop above pays nothing for them. */
    for (; left >= STEP; left -= STEP) {
        if (UNLIKELY(ahead.wanted)) prefetch_step(flags, rows, ahead, at);
        sum_columns_of(flags, type, rows, STEP, LATER, at);
    }
    if (UNLIKELY(ahead.wanted)) prefetch_step(flags, rows, ahead, at);
    if (sums_packed(flags, type)) finish_packed(type, rows, at);
    fold(flags, rows, at, 0, 1);
    fold(flags, rows, at, 2, 3);
    fold(flags, rows, at, 0, 2);

    for (; left >= LANES; left -= LANES) sum_columns_of(flags, type, rows, LANES, LATER, at);
    if (!(flags & ADDS) && UNLIKELY(left)) {
        at->counted = last_lanes(left);
        move_cursors(flags, type, rows, (ptrdiff_t)left - LANES, at);
        if (flags & KEEPS)
            UNROLL(r, rows) at->total[r] -= (LANES - left) * sizeof(real);
        sum_columns_of(flags, type, rows, LANES, TAIL, at);
    }

    vec sums[ROWS_TOGETHER];
    size_t count = 0;
    if (flags & (TAKES_SUM | TAKES_ABSMAX))
        UNROLL(r, rows)
            sums[count++] = flags & ZERO_TEST ? absolute(at->sums[r][0]) : at->sums[r][0];
    if (flags & TAKES_SQUARES)
        UNROLL(r, rows) sums[count++] = at->squares[r][0];
    return across_lanes(flags & TAKES_ABSMAX, count, sums);
}

/* The last block has at least one whole step. */
INLINE vec sum_blocks(unsigned flags, enum dtype type, size_t rows, size_t length,
                      struct lookahead ahead, struct summing *at) {
    vec sums = splat(0), compensation = splat(0);
    for (size_t left = length;; left -= BLOCK) {
        bool last = left < BLOCK + STEP;
        vec block = sum_block(flags, type, rows, last ? left : BLOCK, ahead, at);
        if (left == length)
            sums = OPAQUE_COPY(block); /* this prevents if-conversion */
        else if (flags & TAKES_ABSMAX)
            sums = max_magnitude(sums, block);
        else
            ADD_COMPENSATED(sums, compensation, block);
        if (last) return sums;
    }
}

/* Sums rows `from` to `to` of a tile, `rows` at a time. */
INLINE void sum_range(unsigned flags, enum dtype type, size_t rows, const struct tile *tile,
                      size_t from, size_t to, struct statistics statistics) {
    if (from == to) return;
    size_t length = tile->length;
    struct array x = tile->x, residual = tile->residual, total = tile->total;
    ptrdiff_t batch = tile->beyond_cache ? (ptrdiff_t)tile->rows : 0;
    struct lookahead ahead = {batch, batch * x.stride, batch * residual.stride};
    const char *next_x = row_at(&x, from);
    const char *next_residual = flags & ADDS ? row_at(&residual, from) : NULL;
    char *next_total = flags & KEEPS ? row_at(&total, from) : NULL;
    struct summing at = {0};
    if (flags & CENTRED) at.ones = OPAQUE_COPY(splat(1));
    if (sums_packed(flags, type)) at.ones = OPAQUE_COPY(packed_ones(type));

    for (size_t row = from; row < to; row += rows) {
        UNROLL(r, rows) {
            at.x[r] = NEXT_ROW(next_x, x.stride);
            if (flags & ADDS) at.residual[r] = NEXT_ROW(next_residual, residual.stride);
            if (flags & KEEPS) at.total[r] = NEXT_ROW(next_total, total.stride);
        }
        if (flags & CENTRED) at.centres = load_lanes(statistic(statistics, CENTRE) + row, rows);
        vec sums = sum_blocks(flags, type, rows, length, ahead, &at);
        size_t lane = 0;
        UNROLL(s, SUMS)
            if (flags & 1 << s)
                store_lanes(statistic(statistics, s) + row, sums, lane, rows), lane += rows;
    }
}

MICROKERNEL(sum_rows) {
    /* 16 accumulators cover the latency of a multiply-add on every core, and leave registers for
     * the loads: four rows with one kind of sum, or two rows with both. */
    size_t together = (flags & MOMENTS) == MOMENTS ? ROWS_TOGETHER / 2 : ROWS_TOGETHER;
    size_t rows = tile->rows;
    size_t bulk = x_type == REAL || flags & TAKES_SQUARES ? rows - rows % together : 0;
    assert(tile->length >= STEP && (tile->length % LANES == 0 || !(flags & ADDS)));
    sum_range(flags, x_type, together, tile, 0, bulk, statistics);
    sum_range(flags, x_type, 1, tile, bulk, rows, statistics);
    (void)y_type;
}
