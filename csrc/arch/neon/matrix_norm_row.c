/* Layer norm of a contiguous float32 matrix, in NEON for ARMv8.0. Four rows at a time:
 *
 *   1. sum x and x^2 along each row;
 *   2. take the mean, the variance and rstd = 1 / sqrt(variance + epsilon), a row to a lane;
 *   3. write y = (x - mean) * rstd * scale + bias.
 *
 * The variance is mean(x^2) - mean^2, which cancels when the mean is large against the spread.
 * Step 2 sees that. The kernel then returns, and its caller gives the rows that are left to the
 * general kernel. Both add in the same order, so a row has the same bits in either.
 *
 * Error budget, in units of 2^-23 against the contract's 32: the sums cost about 16 on a row built
 * to hurt and under 2 on real ones, rounding the mean at most 2, and all the rest 2.5.
 *
 * A step is 16 columns. `rows` and `steps` are constants everywhere, so the UNROLL loops vanish. */
#ifdef __aarch64__
#include "arch/neon/norm_row.h"

/* ---- 1. The sums, of one row or two ---- */

/* Two rows make sixteen accumulators, which cover the latency of a multiply-add on every core. */
struct accumulators {
    float32x4_t sum[2][4], squares[2][4];
};

/* One step of two rows, or one or two steps of one. The first step sets the accumulators. */
INLINE void accumulate(size_t rows, size_t steps, bool first, const float *x[],
                       struct accumulators *a) {
    float32x4x4_t loaded[2];
    UNROLL(i, rows * steps) loaded[i] = load16(&x[i % rows], 16, rows == 1);
    UNROLL(i, rows * steps) {
        float32x4_t *v = loaded[i].val, *sum = a->sum[i % rows], *squares = a->squares[i % rows];
        UNROLL(k, 4)
            squares[k] =
                IN_ORDER(first ? vmulq_f32(v[k], v[k]) : vfmaq_f32(squares[k], v[k], v[k]));
        UNROLL(k, 4) sum[k] = IN_ORDER(first ? v[k] : vaddq_f32(sum[k], v[k]));
    }
}

/* Returns {sum, squares} of the first row, and then of the second. */
INLINE float32x4_t sum_block(size_t rows, const float *x[], size_t columns, size_t prefetch) {
    struct accumulators a;
    size_t steps = columns / 16 - 1;
    accumulate(rows, 1, true, x, &a);
    if (UNLIKELY(prefetch))
        for (; steps; steps--) { /* the next batch goes to L2, since this one has to stay in L1 */
            UNROLL(r, rows) __builtin_prefetch(x[r] + prefetch, 0, 2);
            accumulate(rows, 1, false, x, &a);
        }
    if (steps & 1) accumulate(rows, 1, false, x, &a);
    if (steps & 2 && rows == 1) accumulate(1, 2, false, x, &a);
    for (steps /= 4 / rows; steps; steps--) { /* 64 floats to a branch */
        UNROLL(half, 2) accumulate(rows, 2 / rows, false, x, &a);
        UNROLL(r, rows) OPAQUE(x[r]);
    }

    float32x4_t sum[2], squares[2], v[2];
    UNROLL(k, 2)
        UNROLL(r, rows) {
            a.sum[r][k] = IN_ORDER(vaddq_f32(a.sum[r][2 * k], a.sum[r][2 * k + 1]));
            a.squares[r][k] = IN_ORDER(vaddq_f32(a.squares[r][2 * k], a.squares[r][2 * k + 1]));
        }
    UNROLL(r, rows) {
        sum[r] = IN_ORDER(vaddq_f32(a.sum[r][0], a.sum[r][1]));
        squares[r] = IN_ORDER(vaddq_f32(a.squares[r][0], a.squares[r][1]));
    }

    UNROLL(k, 4) { /* the tail: under 16 columns */
        if (columns % 16 <= 4 * k) break;
        if (UNLIKELY(columns % 16 < 4 * k + 4))
            UNROLL(r, rows) v[r] = load_last(x[r] + 4 * k, columns % 4);
        else
            UNROLL(r, rows) v[r] = vld1q_f32(x[r] + 4 * k);
        UNROLL(r, rows) {
            squares[r] = IN_ORDER(vfmaq_f32(squares[r], v[r], v[r]));
            sum[r] = IN_ORDER(vaddq_f32(sum[r], v[r]));
        }
    }
    float32x4_t upper = vpaddq_f32(sum[0], squares[0]);
    return vpaddq_f32(upper, rows == 1 ? upper : vpaddq_f32(sum[1], squares[1]));
}

/* The blocks are added with compensation, so the error does not grow with the row. The last block
 * has at least one whole step. A row of one block gets a copy of the code with less set-up. */
INLINE float32x4_t sum_rows(size_t rows, const float *first_row, size_t columns, size_t prefetch) {
    const float *x[2] = {first_row, first_row + columns};
    if (columns < BLOCK_COLUMNS + 16) return sum_block(rows, x, columns, prefetch);
    float32x4_t total = vdupq_n_f32(0), lost = total;
    for (size_t left = columns;; left -= BLOCK_COLUMNS) {
        bool last = left < BLOCK_COLUMNS + 16;
        float32x4_t block = sum_block(rows, x, last ? left : BLOCK_COLUMNS, prefetch);
        if (last) return vaddq_f32(total, vaddq_f32(block, lost));
        total = left == columns ? opaque(block) : add_compensated(total, block, &lost);
    }
}

/* ---- 2. The statistics, of one row or four ---- */

struct statistics {
    float32x4_t mean, variance, rstd;
};

/* Returns whether they are accurate. While mean^2 <= variance, cancellation at most doubles the
 * error of the sums. NaN fails the test. */
INLINE bool take_statistics(float32x4_t upper, float32x4_t lower, float per_column, float epsilon,
                            struct statistics *s) {
    s->mean = IN_ORDER(vmulq_n_f32(vuzp1q_f32(upper, lower), per_column));
    float32x4_t mean_square = IN_ORDER(vmulq_n_f32(vuzp2q_f32(upper, lower), per_column));
    float32x4_t cancelled = vmulq_f32(s->mean, s->mean);
    s->variance = vsubq_f32(mean_square, cancelled);
    float32x4_t least = IN_ORDER(vaddq_f32(cancelled, vdupq_n_f32(FLOAT_TINY)));
    float32x4_t padded = IN_ORDER(vaddq_f32(s->variance, vdupq_n_f32(epsilon)));
    s->rstd = IN_ORDER(vdivq_f32(vdupq_n_f32(1), vsqrtq_f32(padded)));
    return all_lanes(vcleq_f32(least, s->variance) & vcleq_f32(padded, vdupq_n_f32(FLOAT_VAST)));
}

/* ---- 3. y, for one row or four ---- */

enum given { SCALE = 1, BIAS = 2 }; /* a set of these says which parameters there are */

struct normalizing {
    const float *x[4], *scale, *bias;
    float *y[4];
    float32x4_t mean, rstd, ones;
};

/* x - 1 * mean reads a row's mean from its lane, which saves a register for each row. */
INLINE float32x4_t minus_mean(size_t rows, float32x4_t x, size_t row, struct normalizing *n) {
    return IN_ORDER(rows == 1 ? vsubq_f32(x, n->mean)
                              : vfmsq_n_f32(x, n->ones, lane(&n->mean, row, rows)));
}

INLINE float32x4_t times_rstd(size_t rows, float32x4_t x, size_t row, struct normalizing *n) {
    return IN_ORDER(vmulq_n_f32(x, lane(&n->rstd, row, rows)));
}

INLINE float32x4_t affine(unsigned given, float32x4_t z, float32x4_t scale, float32x4_t bias) {
    return IN_ORDER(given == (SCALE | BIAS) ? vfmaq_f32(bias, z, scale)
                    : given == SCALE        ? vmulq_f32(z, scale)
                    : given == BIAS         ? vaddq_f32(z, bias)
                                            : z);
}

/* From x, in z, to y, for one step of rows `top` and `top + 1`, or for one or two of a lone row.
 * The parameters are loaded between the stages, where an in-order core would wait for a result.
 *
 * Four rows share each load of the scale. fmla overwrites its addend, so each row needs the bias
 * anew, and loading it again is cheaper than copying it. */
INLINE void normalize_pair(size_t rows, size_t top, size_t count, unsigned given,
                           struct normalizing *n, float32x4x4_t z[], float32x4x4_t scale[],
                           float32x4x4_t y[]) {
    bool lone = rows == 1;
    if (given & BIAS)
        UNROLL(i, count) y[i] = load16(&n->bias, lone || top + i == 3 ? 16 : 0, lone);
    UNROLL(i, count)
        UNROLL(k, 4) z[i].val[k] = minus_mean(rows, z[i].val[k], (top + i) % rows, n);
    if (given & SCALE)
        UNROLL(i, count) scale[i] = lone || top + i == 0 ? load16(&n->scale, 16, lone) : scale[0];
    UNROLL(i, count)
        UNROLL(k, 4) z[i].val[k] = times_rstd(rows, z[i].val[k], (top + i) % rows, n);
    UNROLL(i, count)
        UNROLL(k, 4) y[i].val[k] = affine(given, z[i].val[k], scale[i].val[k], y[i].val[k]);
}

/* One step of four rows, or one or four steps of a lone row. The second pair is loaded while the
 * first one's results are on their way. */
INLINE void normalize_steps(size_t rows, size_t steps, unsigned given, struct normalizing *n) {
    bool two_pairs = rows * steps == 4;
    size_t count = two_pairs ? 2 : 1;
    float32x4x4_t z[2], scale[2] = {0}, y[2] = {0};
    UNROLL(i, count) z[i] = load16(&n->x[i % rows], 16, rows == 1);
    normalize_pair(rows, 0, count, given, n, z, scale, y);
    if (two_pairs)
        UNROLL(i, 2) z[i] = load16(&n->x[(2 + i) % rows], 16, rows == 1);
    UNROLL(i, count) store16(&n->y[i % rows], y[i]);
    if (two_pairs) {
        normalize_pair(rows, 2, 2, given, n, z, scale, y);
        UNROLL(i, 2) store16(&n->y[(2 + i) % rows], y[i]);
    }
    UNROLL(r, rows) OPAQUE(n->x[r]);
}

/* `width` columns of the tail, from its column i on. */
INLINE void normalize_tail(size_t rows, size_t width, size_t i, unsigned given,
                           struct normalizing *n) {
    float32x4_t z[4], scale = {0}, y[4] = {0};
    UNROLL(r, rows) z[r] = load_tail(n->x[r] + i, width);
    if (given & BIAS)
        UNROLL(r, rows) {
            y[r] = load_tail(n->bias + i, width);
            OPAQUE(n->bias);
        }
    UNROLL(r, rows) z[r] = minus_mean(rows, z[r], r, n);
    if (given & SCALE) scale = load_tail(n->scale + i, width);
    UNROLL(r, rows) z[r] = times_rstd(rows, z[r], r, n);
    UNROLL(r, rows) y[r] = affine(given, z[r], scale, y[r]);
    UNROLL(r, rows) store_tail(n->y[r] + i, width, y[r]);
}

/* `count` times `rows` rows, from row `first` on. */
INLINE void normalize_rows(size_t rows, unsigned given, const struct matrix *m, size_t first,
                           size_t count, const struct statistics *s) {
    size_t columns = m->columns, steps = 4 / rows;
    const float *x = m->x + first * columns;
    float *y = m->y + first * columns;
    float32x4_t ones = opaque(vdupq_n_f32(1));
    for (; count; count--, s++) {
        struct normalizing n = {{0}, m->scale, m->bias, {0}, s->mean, s->rstd, ones};
        UNROLL(r, rows) {
            n.x[r] = x, x += columns, n.y[r] = y, y += columns;
            OPAQUE(x);
            OPAQUE(y);
        }
        for (size_t left = columns / 16 / steps; left; left--)
            normalize_steps(rows, steps, given, &n);
        if (columns % (16 * steps) == 0) continue;
        for (size_t left = columns / 16 % steps; left; left--) normalize_steps(rows, 1, given, &n);
        size_t i = 0;
        for (; i < columns % 16 / 4 * 4; i += 4) normalize_tail(rows, 4, i, given, &n);
        for (; i < columns % 16; i++) normalize_tail(rows, 1, i, given, &n);
    }
}

/* ---- All three ---- */

/* `count` times `rows` rows. Returns false, with their y unwritten, if one is not accurate. */
INLINE bool norm_batch(size_t rows, const struct matrix *m, size_t first, size_t count,
                       size_t prefetch) {
    size_t columns = m->columns, together = rows == 1 ? 1 : 2, halves = rows / together;
    float per_column = IN_ORDER(1.0f / columns), epsilon = m->epsilon;

    float32x4_t sums[BATCH_ROWS / 2];
    const float *x = m->x + first * columns;
    for (size_t i = 0; i < count * halves; i++, x += together * columns) {
        OPAQUE(x);
        sums[i] = sum_rows(together, x, columns, prefetch);
    }

    struct statistics s[BATCH_ROWS / 4];
    for (size_t i = 0; i < count; i++) {
        float32x4_t upper = sums[i * halves], lower = sums[(i + 1) * halves - 1];
        if (UNLIKELY(!take_statistics(upper, lower, per_column, epsilon, &s[i]))) return false;
        store_statistic(m->mean, first + i * rows, rows, s[i].mean);
        store_statistic(m->variance, first + i * rows, rows, s[i].variance);
        store_statistic(m->rstd, first + i * rows, rows, s[i].rstd);
    }

    if (m->scale && m->bias)
        normalize_rows(rows, SCALE | BIAS, m, first, count, s);
    else if (m->scale)
        normalize_rows(rows, SCALE, m, first, count, s);
    else if (m->bias)
        normalize_rows(rows, BIAS, m, first, count, s);
    else
        normalize_rows(rows, 0, m, first, count, s);
    return true;
}

/* A decoder has one row for each token, so this has a function, and a short prologue, of its own.
 */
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
