/* Layer norm of a contiguous float32 matrix, in NEON for ARMv8.0. Four rows at a time:
 *
 *   1. sum x and x^2 along each row;
 *   2. take the mean, the variance and rstd = 1 / sqrt(variance + epsilon), a row to a lane;
 *   3. write y = (x - mean) * rstd * scale + bias.
 *
 * The variance is mean(x^2) - mean^2, which cancels when the mean is large against the spread.
 * Stage 2 sees that. The kernel then returns, and its caller gives the rows that are left to the
 * general kernel. Both add in the same order, so a row has the same bits in either.
 *
 * Error budget, in units of 2^-23 against the contract's 32: the sums cost about 16 on a worst-case
 * row and under 2 on real ones, rounding the mean at most 2, and all the rest 2.5.
 *
 * A step is 16 columns, and `mr` is the number of rows in registers. As arguments, `mr` and `steps`
 * are always constants, so the UNROLL loops vanish. */
#ifdef __aarch64__
#include "arch/neon/norm_row.h"

/* ---- 1. The sums, of one row or two ---- */

/* Two rows make sixteen accumulators, which cover the latency of a multiply-add on every core. */
struct accumulators {
    float32x4_t sum[2][4], squares[2][4];
};

/* One step of two rows, or one or two steps of one. The first step sets the accumulators. */
INLINE void accumulate(size_t mr, size_t steps, bool first, const float *x[],
                       struct accumulators *a) {
    float32x4x4_t loaded[2];
    UNROLL(i, mr * steps) loaded[i] = load16(&x[i % mr], 16, mr == 1);
    UNROLL(i, mr * steps) {
        float32x4_t *v = loaded[i].val, *sum = a->sum[i % mr], *squares = a->squares[i % mr];
        UNROLL(k, 4)
            squares[k] =
                IN_ORDER(first ? vmulq_f32(v[k], v[k]) : vfmaq_f32(squares[k], v[k], v[k]));
        UNROLL(k, 4) sum[k] = IN_ORDER(first ? v[k] : vaddq_f32(sum[k], v[k]));
    }
}

/* Returns {sum, squares} of the first row, and then of the second. */
INLINE float32x4_t sum_block(size_t mr, const float *x[], size_t columns, size_t prefetch) {
    struct accumulators a;
    size_t steps = columns / 16 - 1;
    accumulate(mr, 1, true, x, &a);
    if (UNLIKELY(prefetch))
        for (; steps; steps--) { /* the next batch goes to L2, since this one has to stay in L1 */
            UNROLL(r, mr) __builtin_prefetch(x[r] + prefetch, 0, 2);
            accumulate(mr, 1, false, x, &a);
        }
    /* The remainder is peeled, so that the loop runs whole iterations. */
    if (steps & 1) accumulate(mr, 1, false, x, &a);
    if (steps & 2 && mr == 1) accumulate(1, 2, false, x, &a);
    for (steps /= 4 / mr; steps; steps--) { /* 64 floats to a branch */
        UNROLL(half, 2) accumulate(mr, 2 / mr, false, x, &a);
        UNROLL(r, mr) OPAQUE(x[r]);
    }

    float32x4_t sum[2], squares[2], v[2];
    UNROLL(k, 2)
        UNROLL(r, mr) {
            a.sum[r][k] = IN_ORDER(vaddq_f32(a.sum[r][2 * k], a.sum[r][2 * k + 1]));
            a.squares[r][k] = IN_ORDER(vaddq_f32(a.squares[r][2 * k], a.squares[r][2 * k + 1]));
        }
    UNROLL(r, mr) {
        sum[r] = IN_ORDER(vaddq_f32(a.sum[r][0], a.sum[r][1]));
        squares[r] = IN_ORDER(vaddq_f32(a.squares[r][0], a.squares[r][1]));
    }

    UNROLL(k, 4) { /* the tail: under 16 columns */
        if (columns % 16 <= 4 * k) break;
        if (UNLIKELY(columns % 16 < 4 * k + 4))
            UNROLL(r, mr) v[r] = load_last(x[r] + 4 * k, columns % 4);
        else
            UNROLL(r, mr) v[r] = vld1q_f32(x[r] + 4 * k);
        UNROLL(r, mr) {
            squares[r] = IN_ORDER(vfmaq_f32(squares[r], v[r], v[r]));
            sum[r] = IN_ORDER(vaddq_f32(sum[r], v[r]));
        }
    }
    float32x4_t row0 = vpaddq_f32(sum[0], squares[0]);
    return vpaddq_f32(row0, mr == 1 ? row0 : vpaddq_f32(sum[1], squares[1]));
}

/* The blocks are added with compensation, so the error does not grow with the row. The last block
 * has at least one whole step. A row of one block gets a copy of the code with less set-up. */
INLINE float32x4_t sum_rows(size_t mr, const float *first_row, size_t columns, size_t prefetch) {
    const float *x[2] = {first_row, first_row + columns};
    if (columns < BLOCK_COLUMNS + 16) return sum_block(mr, x, columns, prefetch);
    float32x4_t total = vdupq_n_f32(0), compensation = total;
    for (size_t left = columns;; left -= BLOCK_COLUMNS) {
        bool last = left < BLOCK_COLUMNS + 16;
        float32x4_t block = sum_block(mr, x, last ? left : BLOCK_COLUMNS, prefetch);
        if (last) return vaddq_f32(total, vaddq_f32(block, compensation));
        /* The first block needs no compensation. OPAQUE_COPY keeps this a branch. */
        total = left == columns ? OPAQUE_COPY(block) : add_compensated(total, block, &compensation);
    }
}

/* ---- 2. The statistics, of one row or four ---- */

struct statistics {
    float32x4_t mean, variance, rstd;
};

/* The sums come as {sum, squares, sum, squares}, of rows 0 and 1 and of rows 2 and 3.
 * Returns whether the statistics are accurate. While mean^2 <= variance, cancellation at most
 * doubles the error of the sums. NaN fails the test. */
INLINE bool take_statistics(float32x4_t rows01, float32x4_t rows23, float per_column, float epsilon,
                            struct statistics *s) {
    s->mean = IN_ORDER(vmulq_n_f32(vuzp1q_f32(rows01, rows23), per_column));
    float32x4_t mean_square = IN_ORDER(vmulq_n_f32(vuzp2q_f32(rows01, rows23), per_column));
    float32x4_t square_of_mean = vmulq_f32(s->mean, s->mean);
    s->variance = vsubq_f32(mean_square, square_of_mean);
    float32x4_t least = IN_ORDER(vaddq_f32(square_of_mean, vdupq_n_f32(FLOAT_TINY)));
    float32x4_t plus_epsilon = IN_ORDER(vaddq_f32(s->variance, vdupq_n_f32(epsilon)));
    s->rstd = IN_ORDER(vdivq_f32(vdupq_n_f32(1), vsqrtq_f32(plus_epsilon)));
    return all_lanes(vcleq_f32(least, s->variance) &
                     vcleq_f32(plus_epsilon, vdupq_n_f32(FLOAT_VAST)));
}

/* ---- 3. y, for one row or four ---- */

enum given { SCALE = 1, BIAS = 2 }; /* a set of these says which parameters there are */

struct normalizing {
    const float *x[4], *scale, *bias;
    float *y[4];
    float32x4_t mean, rstd, ones;
};

/* x - 1 * mean reads a row's mean from its lane, which saves a register for each row. */
INLINE float32x4_t minus_mean(size_t mr, float32x4_t x, size_t row, struct normalizing *n) {
    return IN_ORDER(mr == 1 ? vsubq_f32(x, n->mean)
                            : vfmsq_n_f32(x, n->ones, lane(&n->mean, row, mr)));
}

INLINE float32x4_t times_rstd(size_t mr, float32x4_t x, size_t row, struct normalizing *n) {
    return IN_ORDER(vmulq_n_f32(x, lane(&n->rstd, row, mr)));
}

INLINE float32x4_t affine(unsigned given, float32x4_t z, float32x4_t scale, float32x4_t bias) {
    return IN_ORDER(given == (SCALE | BIAS) ? vfmaq_f32(bias, z, scale)
                    : given == SCALE        ? vmulq_f32(z, scale)
                    : given == BIAS         ? vaddq_f32(z, bias)
                                            : z);
}

/* From x, in z, to y, for `quads` times four vectors: one step of rows `top` and `top + 1`, or one
 * or two steps of a lone row. The parameters are loaded between the stages, where an in-order core
 * would wait for a result.
 *
 * Four rows share each load of the scale. fmla overwrites its addend, so each row needs the bias
 * anew, and loading it again is cheaper than copying it. So only the first row loads the scale, and
 * only the last advances the bias. */
INLINE void normalize_pair(size_t mr, size_t top, size_t quads, unsigned given,
                           struct normalizing *n, float32x4x4_t z[], float32x4x4_t scale[],
                           float32x4x4_t y[]) {
    bool lone = mr == 1;
    if (given & BIAS)
        UNROLL(i, quads) y[i] = load16(&n->bias, lone || top + i == 3 ? 16 : 0, lone);
    UNROLL(i, quads)
        UNROLL(k, 4) z[i].val[k] = minus_mean(mr, z[i].val[k], (top + i) % mr, n);
    if (given & SCALE)
        UNROLL(i, quads) scale[i] = lone || top + i == 0 ? load16(&n->scale, 16, lone) : scale[0];
    UNROLL(i, quads)
        UNROLL(k, 4) z[i].val[k] = times_rstd(mr, z[i].val[k], (top + i) % mr, n);
    UNROLL(i, quads)
        UNROLL(k, 4) y[i].val[k] = affine(given, z[i].val[k], scale[i].val[k], y[i].val[k]);
}

/* One step of four rows, or one or four steps of a lone row. The second pair is loaded while the
 * first one's results are on their way. */
INLINE void normalize_steps(size_t mr, size_t steps, unsigned given, struct normalizing *n) {
    bool two_pairs = mr * steps == 4;
    size_t quads = two_pairs ? 2 : 1;
    float32x4x4_t z[2], scale[2] = {0}, y[2] = {0};
    UNROLL(i, quads) z[i] = load16(&n->x[i % mr], 16, mr == 1);
    normalize_pair(mr, 0, quads, given, n, z, scale, y);
    if (two_pairs)
        UNROLL(i, 2) z[i] = load16(&n->x[(2 + i) % mr], 16, mr == 1);
    UNROLL(i, quads) store16(&n->y[i % mr], y[i]);
    if (two_pairs) {
        normalize_pair(mr, 2, 2, given, n, z, scale, y);
        UNROLL(i, 2) store16(&n->y[(2 + i) % mr], y[i]);
    }
    UNROLL(r, mr) OPAQUE(n->x[r]);
}

/* `width` columns of the tail, from its column i on. */
INLINE void normalize_tail(size_t mr, size_t width, size_t i, unsigned given,
                           struct normalizing *n) {
    float32x4_t z[4], scale = {0}, y[4] = {0};
    UNROLL(r, mr) z[r] = load_tail(n->x[r] + i, width);
    if (given & BIAS)
        UNROLL(r, mr) {
            y[r] = load_tail(n->bias + i, width);
            OPAQUE(n->bias);
        }
    UNROLL(r, mr) z[r] = minus_mean(mr, z[r], r, n);
    if (given & SCALE) scale = load_tail(n->scale + i, width);
    UNROLL(r, mr) z[r] = times_rstd(mr, z[r], r, n);
    UNROLL(r, mr) y[r] = affine(given, z[r], scale, y[r]);
    UNROLL(r, mr) store_tail(n->y[r] + i, width, y[r]);
}

/* `count` times `mr` rows, from row `first` on. */
INLINE void normalize_rows(size_t mr, unsigned given, const struct matrix *m, size_t first,
                           size_t count, const struct statistics *s) {
    size_t columns = m->columns, steps = 4 / mr;
    const float *x = m->x + first * columns;
    float *y = m->y + first * columns;
    float32x4_t ones = OPAQUE_COPY(vdupq_n_f32(1));
    for (; count; count--, s++) {
        struct normalizing n = {{0}, m->scale, m->bias, {0}, s->mean, s->rstd, ones};
        UNROLL(r, mr) {
            n.x[r] = x, x += columns, n.y[r] = y, y += columns;
            OPAQUE(x);
            OPAQUE(y);
        }
        for (size_t left = columns / 16 / steps; left; left--)
            normalize_steps(mr, steps, given, &n);
        if (columns % (16 * steps) == 0) continue;
        for (size_t left = columns / 16 % steps; left; left--) normalize_steps(mr, 1, given, &n);
        size_t i = 0;
        for (; i < columns % 16 / 4 * 4; i += 4) normalize_tail(mr, 4, i, given, &n);
        for (; i < columns % 16; i++) normalize_tail(mr, 1, i, given, &n);
    }
}

/* ---- All three ---- */

/* `count` times `mr` rows. Returns false, with their y unwritten, if one is not accurate. */
INLINE bool norm_batch(size_t mr, const struct matrix *m, size_t first, size_t count,
                       size_t prefetch) {
    size_t columns = m->columns, together = mr == 1 ? 1 : 2, halves = mr / together;
    float per_column = IN_ORDER(1.0f / columns), epsilon = m->epsilon;

    float32x4_t sums[BATCH_ROWS / 2];
    const float *x = m->x + first * columns;
    for (size_t i = 0; i < count * halves; i++, x += together * columns) {
        OPAQUE(x);
        sums[i] = sum_rows(together, x, columns, prefetch);
    }

    struct statistics s[BATCH_ROWS / 4];
    for (size_t i = 0; i < count; i++) {
        float32x4_t rows01 = sums[i * halves], rows23 = sums[(i + 1) * halves - 1];
        if (UNLIKELY(!take_statistics(rows01, rows23, per_column, epsilon, &s[i]))) return false;
        store_statistic(m->mean, first + i * mr, mr, s[i].mean);
        store_statistic(m->variance, first + i * mr, mr, s[i].variance);
        store_statistic(m->rstd, first + i * mr, mr, s[i].rstd);
    }

    if (m->scale && m->bias)
        normalize_rows(mr, SCALE | BIAS, m, first, count, s);
    else if (m->scale)
        normalize_rows(mr, SCALE, m, first, count, s);
    else if (m->bias)
        normalize_rows(mr, BIAS, m, first, count, s);
    else
        normalize_rows(mr, 0, m, first, count, s);
    return true;
}

/* A decoder has one row for each token, so that gets a function with a short prologue. */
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

size_t armnorm_matrix_norm_row_neon(const struct matrix *m) {
    assert(m->columns > 16);
    return m->rows == 1 ? norm_lone_row(m, 0) : norm_rows(m);
}
#endif
