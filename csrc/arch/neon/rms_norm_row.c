/* RMS norm of a contiguous float32 matrix: the twin of matrix_norm_row.c, which gives the reasons.
 * Four rows at a time:
 *
 *   1. sum x^2 along each row;
 *   2. take rstd = 1 / sqrt(mean(x^2) + epsilon), a row to a lane;
 *   3. write y = x * rstd * scale.
 *
 * Nothing cancels here, so only a row near overflow or underflow is left to the general kernel. */
#ifdef __aarch64__
#include "arch/neon/norm_row.h"

/* ---- 1. The sums, of one row or four ---- */

/* One step of four rows, or some steps of one. The first step sets the accumulators. */
INLINE void accumulate(size_t mr, size_t steps, bool first, const float *x[],
                       float32x4_t squares[][4]) {
    size_t together = mr * steps == 1 ? 1 : 2;
    UNROLL(pair, mr * steps / together) {
        float32x4x4_t loaded[2];
        UNROLL(i, together) loaded[i] = load16(&x[(2 * pair + i) % mr], 16, mr == 1);
        UNROLL(i, together) {
            float32x4_t *v = loaded[i].val, *own = squares[(2 * pair + i) % mr];
            UNROLL(k, 4)
                own[k] = IN_ORDER(first ? vmulq_f32(v[k], v[k]) : vfmaq_f32(own[k], v[k], v[k]));
        }
    }
}

/* Returns the sums of squares, a row to a lane. */
INLINE float32x4_t sum_block(size_t mr, const float *x[], size_t columns, size_t prefetch) {
    float32x4_t squares[4][4], sum[4], v[4];
    size_t steps = columns / 16 - 1;
    accumulate(mr, 1, true, x, squares);
    if (UNLIKELY(prefetch))
        for (; steps; steps--) {
            UNROLL(r, mr) __builtin_prefetch(x[r] + prefetch, 0, 2);
            accumulate(mr, 1, false, x, squares);
        }
    if (steps & 1 && mr == 1) accumulate(1, 1, false, x, squares);
    if (steps & 2 && mr == 1) accumulate(1, 2, false, x, squares);
    for (steps /= 4 / mr; steps; steps--) {
        accumulate(mr, 4 / mr, false, x, squares);
        UNROLL(r, mr) OPAQUE(x[r]);
    }

    UNROLL(k, 2)
        UNROLL(r, mr) squares[r][k] = IN_ORDER(vaddq_f32(squares[r][2 * k], squares[r][2 * k + 1]));
    UNROLL(r, mr) sum[r] = IN_ORDER(vaddq_f32(squares[r][0], squares[r][1]));

    UNROLL(k, 4) { /* the tail: under 16 columns */
        if (columns % 16 <= 4 * k) break;
        if (UNLIKELY(columns % 16 < 4 * k + 4))
            UNROLL(r, mr) v[r] = load_last(x[r] + 4 * k, columns % 4);
        else
            UNROLL(r, mr) v[r] = vld1q_f32(x[r] + 4 * k);
        UNROLL(r, mr) sum[r] = IN_ORDER(vfmaq_f32(sum[r], v[r], v[r]));
    }
    float32x4_t rows01 = vpaddq_f32(sum[0], sum[1 % mr]);
    return vpaddq_f32(rows01, mr == 1 ? rows01 : vpaddq_f32(sum[2], sum[3]));
}

INLINE float32x4_t sum_rows(size_t mr, const float *first_row, size_t columns, size_t prefetch) {
    const float *x[4];
    UNROLL(r, mr) x[r] = first_row + r * columns;
    if (columns < BLOCK_COLUMNS + 16) return sum_block(mr, x, columns, prefetch);
    float32x4_t total = vdupq_n_f32(0), compensation = total;
    for (size_t left = columns;; left -= BLOCK_COLUMNS) {
        bool last = left < BLOCK_COLUMNS + 16;
        float32x4_t block = sum_block(mr, x, last ? left : BLOCK_COLUMNS, prefetch);
        if (last) return vaddq_f32(total, vaddq_f32(block, compensation));
        total = left == columns ? OPAQUE_COPY(block) : add_compensated(total, block, &compensation);
    }
}

/* ---- 2. rstd. Returns whether it is accurate. NaN fails the test. ---- */

INLINE bool take_rstd(float32x4_t squares, float per_column, float epsilon, float32x4_t *rstd) {
    float32x4_t plus_epsilon = vaddq_f32(vmulq_n_f32(squares, per_column), vdupq_n_f32(epsilon));
    *rstd = IN_ORDER(vdivq_f32(vdupq_n_f32(1), vsqrtq_f32(plus_epsilon)));
    return all_lanes(vcgeq_f32(plus_epsilon, vdupq_n_f32(FLOAT_TINY)) &
                     vcleq_f32(plus_epsilon, vdupq_n_f32(FLOAT_VAST)));
}

/* ---- 3. y, for one row or four ---- */

struct normalizing {
    const float *x[4], *scale;
    float *y[4];
    float32x4_t rstd;
};

INLINE float32x4_t times_rstd(size_t mr, float32x4_t x, size_t row, struct normalizing *n) {
    return IN_ORDER(vmulq_n_f32(x, lane(&n->rstd, row, mr)));
}

/* One step of four rows, which share the scale, or one or four steps of a lone row. */
INLINE void normalize_steps(size_t mr, size_t steps, bool scaled, struct normalizing *n) {
    bool lone = mr == 1;
    size_t count = mr * steps;
    float32x4x4_t z[4], scale[4] = {0};
    UNROLL(i, count) z[i] = load16(&n->x[i % mr], 16, lone);
    if (scaled) scale[0] = load16(&n->scale, 16, lone);
    UNROLL(i, count)
        UNROLL(k, 4) z[i].val[k] = times_rstd(mr, z[i].val[k], i % mr, n);
    if (scaled)
        UNROLL(i, count) {
            if (i + 1 < count) scale[i + 1] = lone ? load16(&n->scale, 16, lone) : scale[0];
            UNROLL(k, 4) z[i].val[k] = IN_ORDER(vmulq_f32(z[i].val[k], scale[i].val[k]));
        }
    UNROLL(i, count) store16(&n->y[i % mr], z[i]);
    UNROLL(r, mr) OPAQUE(n->x[r]);
}

/* `width` columns of the tail, from its column i on. */
INLINE void normalize_tail(size_t mr, size_t width, size_t i, bool scaled, struct normalizing *n) {
    float32x4_t z[4];
    UNROLL(r, mr) z[r] = load_tail(n->x[r] + i, width);
    float32x4_t scale = scaled ? load_tail(n->scale + i, width) : n->rstd;
    UNROLL(r, mr) z[r] = times_rstd(mr, z[r], r, n);
    if (scaled)
        UNROLL(r, mr) z[r] = IN_ORDER(vmulq_f32(z[r], scale));
    UNROLL(r, mr) store_tail(n->y[r] + i, width, z[r]);
}

/* `count` times `mr` rows, from row `first` on. */
INLINE void normalize_rows(size_t mr, bool scaled, const struct matrix *m, size_t first,
                           size_t count, const float32x4_t *rstd) {
    size_t columns = m->columns, steps = 4 / mr;
    const float *x = m->x + first * columns;
    float *y = m->y + first * columns;
    for (; count; count--, rstd++) {
        struct normalizing n = {{0}, m->scale, {0}, *rstd};
        UNROLL(r, mr) {
            n.x[r] = x, x += columns, n.y[r] = y, y += columns;
            OPAQUE(x);
            OPAQUE(y);
        }
        for (size_t left = columns / 16 / steps; left; left--)
            normalize_steps(mr, steps, scaled, &n);
        if (columns % (16 * steps) == 0) continue;
        for (size_t left = columns / 16 % steps; left; left--) normalize_steps(mr, 1, scaled, &n);
        size_t i = 0;
        for (; i < columns % 16 / 4 * 4; i += 4) normalize_tail(mr, 4, i, scaled, &n);
        for (; i < columns % 16; i++) normalize_tail(mr, 1, i, scaled, &n);
    }
}

/* ---- All three ---- */

/* `count` times `mr` rows. Returns false, with their y unwritten, if one is not accurate. */
INLINE bool norm_batch(size_t mr, const struct matrix *m, size_t first, size_t count,
                       size_t prefetch) {
    size_t columns = m->columns;
    float per_column = IN_ORDER(1.0f / columns), epsilon = m->epsilon;

    float32x4_t squares[BATCH_ROWS / 4], rstd[BATCH_ROWS / 4];
    const float *x = m->x + first * columns;
    for (size_t i = 0; i < count; i++, x += mr * columns) {
        OPAQUE(x);
        squares[i] = sum_rows(mr, x, columns, prefetch);
    }

    for (size_t i = 0; i < count; i++) {
        if (UNLIKELY(!take_rstd(squares[i], per_column, epsilon, &rstd[i]))) return false;
        store_statistic(m->rstd, first + i * mr, mr, rstd[i]);
    }

    if (m->scale)
        normalize_rows(mr, true, m, first, count, rstd);
    else
        normalize_rows(mr, false, m, first, count, rstd);
    return true;
}

NOINLINE size_t norm_lone_row(const struct matrix *m, size_t row) {
    return norm_batch(1, m, row, 1, 0);
}

NOINLINE size_t norm_rows(const struct matrix *m) {
    size_t fours = m->rows - m->rows % 4, batch = rows_per_batch(m->columns), row;
    size_t prefetch = m->beyond_cache ? batch * m->columns : 0;
    for (row = 0; row < fours; row += batch)
        if (!norm_batch(4, m, row, (fours - row < batch ? fours - row : batch) / 4, prefetch))
            return row;
    for (row = fours; row < m->rows && norm_lone_row(m, row);) row++;
    return row;
}

size_t armnorm_rms_norm_row_neon(const struct matrix *m) {
    assert(m->columns > 16 && !m->bias);
    return m->rows == 1 ? norm_lone_row(m, 0) : norm_rows(m);
}
#endif
