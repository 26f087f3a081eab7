/* Layer norm of a contiguous float32 matrix, in NEON for ARMv8.0. Four rows at a time:
 *
 *   1. sum x and x^2 along each row;
 *   2. take the mean, the variance and rstd = 1 / sqrt(variance + epsilon), a row to a lane;
 *   3. write y = (x - mean) * rstd * scale + bias.
 *
 * Up to three rows are left over, and a language model that generates a token has just one. Such a
 * lone row goes through the stages by itself.
 *
 * The variance is mean(x^2) - mean^2, which cancels when the mean is large against the spread.
 * Stage 2 sees that. The kernel then returns, and its caller gives the rows that are left to the
 * general kernel. Both add in the same order, so a row has the same bits in either.
 *
 * armnorm.h allows an error of 32 units of 2^-23. The sums cost about 16 on a worst-case
 * row, and under 2 on real ones. Rounding the mean costs at most 2, and all the rest 2.5.
 *
 * A step is 16 columns of a row, in four registers. The columns that are left are the tail.
 * csrc/flags-*.txt turn the compilers' scheduling down, so instructions run much as written. */
#ifdef __aarch64__
#include "arch/neon/norm_row.h"

/* ---- 1. The sums ---- */

/* One row's sums so far. Its steps add to all four vectors of each, and its tail to the first. */
struct sums {
    float32x4_t sum[4], squares[4];
};

INLINE struct sums first_step(step x) {
    struct sums s;
    UNROLL(k, 4) s.squares[k] = vmulq_f32(x.val[k], x.val[k]);
    UNROLL(k, 4) s.sum[k] = x.val[k];
    return s;
}

INLINE void add_step(struct sums *s, step x) {
    UNROLL(k, 4) s->squares[k] = vfmaq_f32(s->squares[k], x.val[k], x.val[k]);
    UNROLL(k, 4) s->sum[k] = vaddq_f32(s->sum[k], x.val[k]);
}

/* Adds neighbouring vectors in pairs, from four to two or from two to one. */
INLINE void add_in_pairs(struct sums *s, size_t vectors) {
    UNROLL(k, vectors) s->sum[k] = vaddq_f32(s->sum[2 * k], s->sum[2 * k + 1]);
    UNROLL(k, vectors) s->squares[k] = vaddq_f32(s->squares[2 * k], s->squares[2 * k + 1]);
}

INLINE void add_vector(struct sums *s, float32x4_t x) {
    s->squares[0] = vfmaq_f32(s->squares[0], x, x);
    s->sum[0] = vaddq_f32(s->sum[0], x);
}

/* Two rows make sixteen accumulators, which cover the latency of a multiply-add on every core.
 * `prefetch` is the distance to the next batch in floats, or 0 if the matrix fits the cache.
 * Returns {sum, squares} of the first row, and then of the second. */
INLINE float32x4_t sum_block_of_two(const float *x0, const float *x1, size_t length,
                                    size_t prefetch) {
    step v0 = load_step(x0), v1 = load_step(x1);
    struct sums s0 = first_step(v0), s1 = first_step(v1);
    ADVANCE(x0, 16), ADVANCE(x1, 16);

    size_t steps = length / 16 - 1;
    if (UNLIKELY(prefetch))
        for (; steps; steps--) { /* the next batch goes to L2, since this one has to stay in L1 */
            __builtin_prefetch(x0 + prefetch, 0, 2), __builtin_prefetch(x1 + prefetch, 0, 2);
            v0 = load_step(x0), v1 = load_step(x1);
            add_step(&s0, v0), add_step(&s1, v1);
            ADVANCE(x0, 16), ADVANCE(x1, 16);
        }
#pragma GCC unroll 2
    for (; steps; steps--) {
        v0 = load_step(x0), v1 = load_step(x1);
        add_step(&s0, v0), add_step(&s1, v1);
        ADVANCE(x0, 16), ADVANCE(x1, 16);
    }
    add_in_pairs(&s0, 2), add_in_pairs(&s1, 2);
    add_in_pairs(&s0, 1), add_in_pairs(&s1, 1);

    size_t tail = length % 16;
    EACH_TAIL_VECTOR(k, tail) {
        float32x4_t four0 = vld1q_f32(x0 + 4 * k), four1 = vld1q_f32(x1 + 4 * k);
        add_vector(&s0, four0), add_vector(&s1, four1);
    }
    if (UNLIKELY(tail % 4))
        add_vector(&s0, load_last(x0, tail)), add_vector(&s1, load_last(x1, tail));
    return vpaddq_f32(vpaddq_f32(s0.sum[0], s0.squares[0]), vpaddq_f32(s1.sum[0], s1.squares[0]));
}

/* A lone row loads two steps at once, so that an in-order core does not wait for the first.
 * Returns {sum, squares} twice. */
INLINE float32x4_t sum_block_of_one(const float *x, size_t length) {
    struct sums s = first_step(load_lone_step(x));
    ADVANCE(x, 16);

    size_t steps = length / 16 - 1;
    if (steps % 2) add_step(&s, load_lone_step(x)), ADVANCE(x, 16);
#pragma GCC unroll 2
    for (size_t pairs = steps / 2; pairs; pairs--) {
        step v[2];
        UNROLL(i, 2) v[i] = load_lone_step(x), ADVANCE(x, 16);
        UNROLL(i, 2) add_step(&s, v[i]);
    }
    add_in_pairs(&s, 2);
    add_in_pairs(&s, 1);

    size_t tail = length % 16;
    EACH_TAIL_VECTOR(k, tail) add_vector(&s, vld1q_f32(x + 4 * k));
    if (UNLIKELY(tail % 4)) add_vector(&s, load_last(x, tail));
    float32x4_t halves = vpaddq_f32(s.sum[0], s.squares[0]);
    return vpaddq_f32(halves, halves);
}

/* A row's blocks are added with compensation, so the error does not grow with the row. */
INLINE float32x4_t sum_two_rows(const float *x0, const float *x1, size_t columns, size_t prefetch) {
    size_t length = block_length(columns);
    float32x4_t total = sum_block_of_two(x0, x1, length, prefetch), compensation = {0};
    for (size_t i = length; i < columns; i += length) {
        length = block_length(columns - i);
        float32x4_t block = sum_block_of_two(x0 + i, x1 + i, length, prefetch);
        ADD_COMPENSATED(total, compensation, block);
    }
    return total;
}

INLINE float32x4_t sum_one_row(const float *x, size_t columns) {
    size_t length = block_length(columns);
    float32x4_t total = sum_block_of_one(x, length), compensation = {0};
    for (size_t i = length; i < columns; i += length) {
        length = block_length(columns - i);
        ADD_COMPENSATED(total, compensation, sum_block_of_one(x + i, length));
    }
    return total;
}

/* ---- 2. The statistics ---- */

/* Four rows have a lane each. A lone row has all four. */
struct statistics {
    float32x4_t mean, variance, rstd;
};

/* The sums come as {sum, squares, sum, squares}, of rows 0 and 1 and of rows 2 and 3.
 * Returns whether the statistics are accurate. While mean^2 <= variance, cancellation at most
 * doubles the error of the sums. NaN fails the test. */
INLINE bool take_statistics(float32x4_t rows01, float32x4_t rows23, float per_column, float epsilon,
                            struct statistics *s) {
    s->mean = vmulq_n_f32(vuzp1q_f32(rows01, rows23), per_column);
    float32x4_t mean_square = vmulq_n_f32(vuzp2q_f32(rows01, rows23), per_column);
    float32x4_t square_of_mean = vmulq_f32(s->mean, s->mean);
    s->variance = vsubq_f32(mean_square, square_of_mean);
    float32x4_t least_variance = vaddq_f32(square_of_mean, vdupq_n_f32(FLOAT_TINY));
    float32x4_t plus_epsilon = vaddq_f32(s->variance, vdupq_n_f32(epsilon));
    s->rstd = vdivq_f32(vdupq_n_f32(1), vsqrtq_f32(plus_epsilon));
    return all_lanes(vcleq_f32(least_variance, s->variance) &
                     vcleq_f32(plus_epsilon, vdupq_n_f32(FLOAT_VAST)));
}

/* ---- 3. y ---- */

/* has_scale and has_bias are always constants, so no loop tests them. */
struct parameters {
    bool has_scale, has_bias;
    const float *scale, *bias;
};

/* z * scale + bias, with whichever of the two there are. */
INLINE float32x4_t affine(struct parameters p, float32x4_t z, float32x4_t scale, float32x4_t bias) {
    if (p.has_scale) return p.has_bias ? vfmaq_f32(bias, z, scale) : vmulq_f32(z, scale);
    return p.has_bias ? vaddq_f32(z, bias) : z;
}

INLINE step affine_step(struct parameters p, step z, step scale, step bias) {
    UNROLL(k, 4) z.val[k] = affine(p, z.val[k], scale.val[k], bias.val[k]);
    return z;
}

/* ---- 3a. y of four rows ---- */

struct four_rows {
    const float *x[4];
    float *y[4];
    float32x4_t mean, rstd, ones;
};

/* x - mean, as x - 1 * mean: fmls can read a row's mean from its lane, and fsub cannot. */
INLINE step minus_by_lane(step x, float32x4_t ones, float mean) {
    UNROLL(k, 4) x.val[k] = vfmsq_n_f32(x.val[k], ones, mean);
    return x;
}

/* One step of four rows. They go in two pairs, since the registers hold no more. The rows share
 * the scale. fmla overwrites its addend, so each row needs the bias anew, and one more load is
 * cheaper than four copies. The loads stand where an in-order core would wait for a result. */
INLINE void apply_step_of_four(const struct four_rows *f, struct parameters p) {
    step scale = {0}, bias0 = {0}, bias1 = {0}, bias2 = {0}, bias3 = {0};

    step z0 = load_step(f->x[0]), z1 = load_step(f->x[1]);
    if (p.has_bias) bias0 = load_step(p.bias), bias1 = reload_step(p.bias);
    z0 = minus_by_lane(z0, f->ones, f->mean[0]), z1 = minus_by_lane(z1, f->ones, f->mean[1]);
    if (p.has_scale) scale = load_step(p.scale);
    z0 = times(z0, f->rstd[0]), z1 = times(z1, f->rstd[1]);
    step y0 = affine_step(p, z0, scale, bias0), y1 = affine_step(p, z1, scale, bias1);

    step z2 = load_step(f->x[2]), z3 = load_step(f->x[3]);
    store_step(f->y[0], y0), store_step(f->y[1], y1);

    if (p.has_bias) bias2 = reload_step(p.bias), bias3 = reload_step(p.bias);
    z2 = minus_by_lane(z2, f->ones, f->mean[2]), z3 = minus_by_lane(z3, f->ones, f->mean[3]);
    z2 = times(z2, f->rstd[2]), z3 = times(z3, f->rstd[3]);
    step y2 = affine_step(p, z2, scale, bias2), y3 = affine_step(p, z3, scale, bias3);
    store_step(f->y[2], y2), store_step(f->y[3], y3);
}

/* The same for `width` columns of the tail, from its column i on. */
INLINE void apply_tail_of_four(const struct four_rows *f, struct parameters p, size_t i,
                               size_t width) {
    float32x4_t z[4], scale = {0}, bias[4] = {0};
    UNROLL(r, 4) z[r] = load_tail(f->x[r] + i, width);
    if (p.has_bias)
        UNROLL(r, 4) bias[r] = reload_tail(p.bias + i, width);
    UNROLL(r, 4) z[r] = vfmsq_n_f32(z[r], f->ones, f->mean[r]);
    if (p.has_scale) scale = load_tail(p.scale + i, width);
    UNROLL(r, 4) z[r] = vmulq_n_f32(z[r], f->rstd[r]);
    UNROLL(r, 4) z[r] = affine(p, z[r], scale, bias[r]);
    UNROLL(r, 4) store_tail(f->y[r] + i, width, z[r]);
}

INLINE void apply_to_four_rows(struct four_rows *f, struct parameters p, size_t columns) {
    for (size_t steps = columns / 16; steps; steps--) {
        apply_step_of_four(f, p);
        UNROLL(r, 4) ADVANCE(f->x[r], 16), ADVANCE(f->y[r], 16);
        if (p.has_scale) ADVANCE(p.scale, 16);
        if (p.has_bias) ADVANCE(p.bias, 16);
    }
    size_t tail = columns % 16;
    if (!tail) return;
    EACH_TAIL_VECTOR(k, tail) apply_tail_of_four(f, p, 4 * k, 4);
    for (size_t i = tail / 4 * 4; i < tail; i++) apply_tail_of_four(f, p, i, 1);
}

INLINE void apply_to_batch(const float *x, const struct statistics s[], struct parameters p,
                           float *y, size_t rows, size_t columns) {
    struct four_rows f = {.ones = vdupq_n_f32(1)};
    __asm__("" : "+w"(f.ones)); /* a compiler that saw the ones would turn fmls back into fsub */
    for (size_t i = 0; i < rows / 4; i++) {
        UNROLL(r, 4) f.x[r] = x, f.y[r] = y, x += columns, y += columns;
        f.mean = s[i].mean, f.rstd = s[i].rstd;
        apply_to_four_rows(&f, p, columns);
    }
}

/* ---- 3b. y of one row ---- */

struct one_row {
    const float *x;
    float *y;
    float mean, rstd;
};

INLINE step minus(step x, float mean) {
    UNROLL(k, 4) x.val[k] = vsubq_f32(x.val[k], vdupq_n_f32(mean));
    return x;
}

/* Two steps of a lone row overlap as two rows do above. */
INLINE void apply_two_steps_of_one(const struct one_row *o, struct parameters p) {
    step scale0 = {0}, scale1 = {0}, bias0 = {0}, bias1 = {0};

    step z0 = load_lone_step(o->x), z1 = load_lone_step(o->x + 16);
    if (p.has_bias) bias0 = load_lone_step(p.bias), bias1 = load_lone_step(p.bias + 16);
    z0 = minus(z0, o->mean), z1 = minus(z1, o->mean);
    if (p.has_scale) scale0 = load_lone_step(p.scale), scale1 = load_lone_step(p.scale + 16);
    z0 = times(z0, o->rstd), z1 = times(z1, o->rstd);
    step y0 = affine_step(p, z0, scale0, bias0), y1 = affine_step(p, z1, scale1, bias1);
    store_step(o->y, y0), store_step(o->y + 16, y1);
}

/* The same for `width` columns of the tail, from its column i on. */
INLINE void apply_tail_of_one(const struct one_row *o, struct parameters p, size_t i,
                              size_t width) {
    float32x4_t z = load_tail(o->x + i, width), scale = {0}, bias = {0};
    if (p.has_scale) scale = load_tail(p.scale + i, width);
    if (p.has_bias) bias = load_tail(p.bias + i, width);
    z = vmulq_n_f32(vsubq_f32(z, vdupq_n_f32(o->mean)), o->rstd);
    store_tail(o->y + i, width, affine(p, z, scale, bias));
}

INLINE void apply_to_one_row(struct one_row o, struct parameters p, size_t columns) {
#pragma GCC unroll 2
    for (size_t pairs = columns / 32; pairs; pairs--) {
        apply_two_steps_of_one(&o, p);
        o.x += 32, o.y += 32; /* so few pointers need no ADVANCE */
        if (p.has_scale) p.scale += 32;
        if (p.has_bias) p.bias += 32;
    }
    /* The tail of a lone row is what two steps leave, so it has up to 31 columns. */
    size_t tail = columns % 32, i = 0;
    if (!tail) return;
    for (; i < tail / 4 * 4; i += 4) apply_tail_of_one(&o, p, i, 4);
    for (; i < tail; i++) apply_tail_of_one(&o, p, i, 1);
}

/* ---- All three stages ---- */

INLINE struct parameters parameters_of(const struct matrix *m, bool has_scale, bool has_bias) {
    return (struct parameters){has_scale, has_bias, m->scale, m->bias};
}

/* A multiple of four rows. Returns false, with their y unwritten, if one is not accurate. */
INLINE bool normalize_batch(const struct matrix *m, size_t first, size_t rows, size_t prefetch) {
    size_t columns = m->columns;
    float per_column = 1.0f / columns, epsilon = m->epsilon;
    const float *x = m->x + first * columns;
    float *y = m->y + first * columns;

    float32x4_t sums[BATCH_ROWS / 2];
    const float *pair = x;
    for (size_t i = 0; i < rows / 2; i++, pair += 2 * columns)
        sums[i] = sum_two_rows(pair, pair + columns, columns, prefetch);

    struct statistics s[BATCH_ROWS / 4];
    for (size_t i = 0; i < rows / 4; i++) {
        if (UNLIKELY(!take_statistics(sums[2 * i], sums[2 * i + 1], per_column, epsilon, &s[i])))
            return false;
        if (m->mean) vst1q_f32(m->mean + first + 4 * i, s[i].mean);
        if (m->variance) vst1q_f32(m->variance + first + 4 * i, s[i].variance);
        if (m->rstd) vst1q_f32(m->rstd + first + 4 * i, s[i].rstd);
    }

    if (m->scale && m->bias)
        apply_to_batch(x, s, parameters_of(m, true, true), y, rows, columns);
    else if (m->scale)
        apply_to_batch(x, s, parameters_of(m, true, false), y, rows, columns);
    else if (m->bias)
        apply_to_batch(x, s, parameters_of(m, false, true), y, rows, columns);
    else
        apply_to_batch(x, s, parameters_of(m, false, false), y, rows, columns);
    return true;
}

/* Returns how many rows it has done: 1, or 0 if the row is not accurate. */
NOINLINE size_t normalize_lone_row(const struct matrix *m, size_t row) {
    size_t columns = m->columns;
    float per_column = 1.0f / columns;
    const float *x = m->x + row * columns;
    float *y = m->y + row * columns;

    float32x4_t sums = sum_one_row(x, columns);

    struct statistics s;
    if (UNLIKELY(!take_statistics(sums, sums, per_column, m->epsilon, &s))) return 0;
    if (m->mean) m->mean[row] = s.mean[0];
    if (m->variance) m->variance[row] = s.variance[0];
    if (m->rstd) m->rstd[row] = s.rstd[0];

    struct one_row o = {x, y, s.mean[0], s.rstd[0]};
    if (m->scale && m->bias)
        apply_to_one_row(o, parameters_of(m, true, true), columns);
    else if (m->scale)
        apply_to_one_row(o, parameters_of(m, true, false), columns);
    else if (m->bias)
        apply_to_one_row(o, parameters_of(m, false, true), columns);
    else
        apply_to_one_row(o, parameters_of(m, false, false), columns);
    return 1;
}

/* Returns how many rows it has done. It is not inlined, so a lone row skips its long prologue. */
NOINLINE size_t normalize_rows(const struct matrix *m) {
    size_t in_fours = m->rows / 4 * 4, batch = rows_per_batch(m->columns);
    size_t prefetch = m->beyond_cache ? batch * m->columns : 0;
    for (size_t row = 0; row < in_fours; row += batch)
        if (!normalize_batch(m, row, in_fours - row < batch ? in_fours - row : batch, prefetch))
            return row;
    for (size_t row = in_fours; row < m->rows; row++)
        if (!normalize_lone_row(m, row)) return row;
    return m->rows;
}

size_t armnorm_matrix_norm_row_neon(const struct matrix *m) {
    assert(m->columns > 16);
    return m->rows == 1 ? normalize_lone_row(m, 0) : normalize_rows(m);
}
#endif
