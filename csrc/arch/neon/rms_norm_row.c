/* RMS norm of a contiguous float32 matrix: the twin of matrix_norm_row.c, which gives the reasons.
 * Four rows at a time, or one alone:
 *
 *   1. sum x^2 along each row;
 *   2. take rstd = 1 / sqrt(mean(x^2) + epsilon), a row to a lane;
 *   3. write y = x * rstd * scale.
 *
 * Nothing cancels here, so only a row near overflow or underflow is left to the general kernel. */
#ifdef __aarch64__
#include "arch/neon/norm_row.h"

/* ---- 1. The sums ---- */

/* One row's sum of squares so far. Its steps add to all four vectors, and its tail to the first. */
struct sums {
    float32x4_t squares[4];
};

INLINE struct sums first_step(step x) {
    struct sums s;
    UNROLL(k, 4) s.squares[k] = vmulq_f32(x.val[k], x.val[k]);
    return s;
}

INLINE void add_step(struct sums *s, step x) {
    UNROLL(k, 4) s->squares[k] = vfmaq_f32(s->squares[k], x.val[k], x.val[k]);
}

/* Adds neighbouring vectors in pairs, from four to two or from two to one. */
INLINE void add_in_pairs(struct sums *s, size_t vectors) {
    UNROLL(k, vectors) s->squares[k] = vaddq_f32(s->squares[2 * k], s->squares[2 * k + 1]);
}

INLINE void add_vector(struct sums *s, float32x4_t x) {
    s->squares[0] = vfmaq_f32(s->squares[0], x, x);
}

/* Two rows at a time, since the registers do not hold the steps of four. */
INLINE void add_step_of_four(struct sums s[4], const float *x[4]) {
    step v0 = load_step(x[0]), v1 = load_step(x[1]);
    add_step(&s[0], v0), add_step(&s[1], v1);
    step v2 = load_step(x[2]), v3 = load_step(x[3]);
    add_step(&s[2], v2), add_step(&s[3], v3);
}

/* Four rows make sixteen accumulators. Returns their sums, a row to a lane. */
INLINE float32x4_t sum_block_of_four(const float *top, size_t columns, size_t length,
                                     size_t prefetch) {
    const float *x[4];
    UNROLL(r, 4) x[r] = top + r * columns;
    step v[4];
    struct sums s[4];
    UNROLL(r, 4) v[r] = load_step(x[r]), ADVANCE(x[r], 16);
    UNROLL(r, 4) s[r] = first_step(v[r]);

    size_t steps = length / 16 - 1;
    if (UNLIKELY(prefetch))
        for (; steps; steps--) {
            UNROLL(r, 4) __builtin_prefetch(x[r] + prefetch, 0, 2);
            add_step_of_four(s, x);
            UNROLL(r, 4) ADVANCE(x[r], 16);
        }
    for (; steps; steps--) {
        add_step_of_four(s, x);
        UNROLL(r, 4) ADVANCE(x[r], 16);
    }
    UNROLL(r, 4) add_in_pairs(&s[r], 2);
    UNROLL(r, 4) add_in_pairs(&s[r], 1);

    size_t tail = length % 16;
    EACH_TAIL_VECTOR(k, tail) {
        float32x4_t four[4];
        UNROLL(r, 4) four[r] = vld1q_f32(x[r] + 4 * k);
        UNROLL(r, 4) add_vector(&s[r], four[r]);
    }
    if (UNLIKELY(tail % 4))
        UNROLL(r, 4) add_vector(&s[r], load_last(x[r], tail));
    return vpaddq_f32(vpaddq_f32(s[0].squares[0], s[1].squares[0]),
                      vpaddq_f32(s[2].squares[0], s[3].squares[0]));
}

/* Returns the sum in every lane. */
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
    float32x4_t halves = vpaddq_f32(s.squares[0], s.squares[0]);
    return vpaddq_f32(halves, halves);
}

INLINE float32x4_t sum_four_rows(const float *x, size_t columns, size_t prefetch) {
    size_t length = block_length(columns);
    float32x4_t total = sum_block_of_four(x, columns, length, prefetch), compensation = {0};
    for (size_t i = length; i < columns; i += length) {
        length = block_length(columns - i);
        ADD_COMPENSATED(total, compensation, sum_block_of_four(x + i, columns, length, prefetch));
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

/* ---- 2. rstd ---- */

/* Returns whether it is accurate. NaN fails the test. */
INLINE bool take_rstd(float32x4_t squares, float per_column, float epsilon, float32x4_t *rstd) {
    float32x4_t plus_epsilon = vaddq_f32(vmulq_n_f32(squares, per_column), vdupq_n_f32(epsilon));
    *rstd = vdivq_f32(vdupq_n_f32(1), vsqrtq_f32(plus_epsilon));
    return all_lanes(vcgeq_f32(plus_epsilon, vdupq_n_f32(FLOAT_TINY)) &
                     vcleq_f32(plus_epsilon, vdupq_n_f32(FLOAT_VAST)));
}

/* ---- 3. y ---- */

/* has_scale is always a constant, so no loop tests it. */
struct parameters {
    bool has_scale;
    const float *scale;
};

INLINE step times_scale(step z, step scale) {
    UNROLL(k, 4) z.val[k] = vmulq_f32(z.val[k], scale.val[k]);
    return z;
}

/* ---- 3a. y of four rows ---- */

struct four_rows {
    const float *x[4];
    float *y[4];
    float32x4_t rstd;
};

/* One step of four rows, which share the scale. With no bias, the registers hold all four. */
INLINE void apply_step_of_four(const struct four_rows *f, struct parameters p) {
    step z[4], scale = {0};
    UNROLL(r, 4) z[r] = load_step(f->x[r]);
    if (p.has_scale) scale = load_step(p.scale);
    UNROLL(r, 4) z[r] = times(z[r], f->rstd[r]);
    if (p.has_scale)
        UNROLL(r, 4) z[r] = times_scale(z[r], scale);
    UNROLL(r, 4) store_step(f->y[r], z[r]);
}

/* The same for `width` columns of the tail, from its column i on. */
INLINE void apply_tail_of_four(const struct four_rows *f, struct parameters p, size_t i,
                               size_t width) {
    float32x4_t z[4], scale = {0};
    UNROLL(r, 4) z[r] = load_tail(f->x[r] + i, width);
    if (p.has_scale) scale = load_tail(p.scale + i, width);
    UNROLL(r, 4) z[r] = vmulq_n_f32(z[r], f->rstd[r]);
    if (p.has_scale)
        UNROLL(r, 4) z[r] = vmulq_f32(z[r], scale);
    UNROLL(r, 4) store_tail(f->y[r] + i, width, z[r]);
}

INLINE void apply_to_four_rows(struct four_rows *f, struct parameters p, size_t columns) {
    for (size_t steps = columns / 16; steps; steps--) {
        apply_step_of_four(f, p);
        UNROLL(r, 4) ADVANCE(f->x[r], 16), ADVANCE(f->y[r], 16);
        if (p.has_scale) ADVANCE(p.scale, 16);
    }
    size_t tail = columns % 16;
    if (!tail) return;
    EACH_TAIL_VECTOR(k, tail) apply_tail_of_four(f, p, 4 * k, 4);
    for (size_t i = tail / 4 * 4; i < tail; i++) apply_tail_of_four(f, p, i, 1);
}

INLINE void apply_to_batch(const float *x, const float32x4_t rstd[], struct parameters p, float *y,
                           size_t rows, size_t columns) {
    struct four_rows f;
    for (size_t i = 0; i < rows / 4; i++) {
        UNROLL(r, 4) f.x[r] = x, f.y[r] = y, x += columns, y += columns;
        f.rstd = rstd[i];
        apply_to_four_rows(&f, p, columns);
    }
}

/* ---- 3b. y of one row ---- */

struct one_row {
    const float *x;
    float *y;
    float rstd;
};

/* Two steps of a lone row overlap as rows do above. */
INLINE void apply_two_steps_of_one(const struct one_row *o, struct parameters p) {
    step scale0 = {0}, scale1 = {0};
    step z0 = load_lone_step(o->x), z1 = load_lone_step(o->x + 16);
    if (p.has_scale) scale0 = load_lone_step(p.scale), scale1 = load_lone_step(p.scale + 16);
    z0 = times(z0, o->rstd), z1 = times(z1, o->rstd);
    if (p.has_scale) z0 = times_scale(z0, scale0), z1 = times_scale(z1, scale1);
    store_step(o->y, z0), store_step(o->y + 16, z1);
}

/* The same for `width` columns of the tail, from its column i on. */
INLINE void apply_tail_of_one(const struct one_row *o, struct parameters p, size_t i,
                              size_t width) {
    float32x4_t z = vmulq_n_f32(load_tail(o->x + i, width), o->rstd);
    if (p.has_scale) z = vmulq_f32(z, load_tail(p.scale + i, width));
    store_tail(o->y + i, width, z);
}

INLINE void apply_to_one_row(struct one_row o, struct parameters p, size_t columns) {
#pragma GCC unroll 2
    for (size_t pairs = columns / 32; pairs; pairs--) {
        apply_two_steps_of_one(&o, p);
        o.x += 32, o.y += 32; /* so few pointers need no ADVANCE */
        if (p.has_scale) p.scale += 32;
    }
    /* The tail of a lone row is what two steps leave, so it has up to 31 columns. */
    size_t tail = columns % 32, i = 0;
    if (!tail) return;
    for (; i < tail / 4 * 4; i += 4) apply_tail_of_one(&o, p, i, 4);
    for (; i < tail; i++) apply_tail_of_one(&o, p, i, 1);
}

/* ---- All three stages ---- */

/* A multiple of four rows. Returns false, with their y unwritten, if one is not accurate. */
INLINE bool normalize_batch(const struct matrix *m, size_t first, size_t rows, size_t prefetch) {
    size_t columns = m->columns;
    float per_column = 1.0f / columns, epsilon = m->epsilon;
    const float *x = m->x + first * columns;
    float *y = m->y + first * columns;

    float32x4_t squares[BATCH_ROWS / 4];
    const float *top = x;
    for (size_t i = 0; i < rows / 4; i++, top += 4 * columns)
        squares[i] = sum_four_rows(top, columns, prefetch);

    float32x4_t rstd[BATCH_ROWS / 4];
    for (size_t i = 0; i < rows / 4; i++) {
        if (UNLIKELY(!take_rstd(squares[i], per_column, epsilon, &rstd[i]))) return false;
        if (m->rstd) vst1q_f32(m->rstd + first + 4 * i, rstd[i]);
    }

    if (m->scale)
        apply_to_batch(x, rstd, (struct parameters){true, m->scale}, y, rows, columns);
    else
        apply_to_batch(x, rstd, (struct parameters){false, NULL}, y, rows, columns);
    return true;
}

/* Returns how many rows it has done: 1, or 0 if the row is not accurate. */
NOINLINE size_t normalize_lone_row(const struct matrix *m, size_t row) {
    size_t columns = m->columns;
    float per_column = 1.0f / columns;
    const float *x = m->x + row * columns;
    float *y = m->y + row * columns;

    float32x4_t squares = sum_one_row(x, columns);

    float32x4_t rstd;
    if (UNLIKELY(!take_rstd(squares, per_column, m->epsilon, &rstd))) return 0;
    if (m->rstd) m->rstd[row] = rstd[0];

    struct one_row o = {x, y, rstd[0]};
    if (m->scale)
        apply_to_one_row(o, (struct parameters){true, m->scale}, columns);
    else
        apply_to_one_row(o, (struct parameters){false, NULL}, columns);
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

size_t armnorm_rms_norm_row_neon(const struct matrix *m) {
    assert(m->columns > 16 && !m->bias);
    return m->rows == 1 ? normalize_lone_row(m, 0) : normalize_rows(m);
}
#endif
