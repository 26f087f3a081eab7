/* The two passes over float32, float16 and bfloat16 rows, by hand for AArch64 (ARMv8.0).
 * rows.h is the algorithm that calls them: sum_rows, a verdict on each row, apply_rows.
 *
 * A step is 16 columns of one row: four vectors, moved by one instruction. A turn of a loop fills
 * up to four slots with a step each, from different rows or one after another from a row alone, and
 * works through them in stages: all loads, then each kind of arithmetic, then the stores. An
 * in-order core (Cortex-A53, A55) then has independent work to issue while a result is on its way.
 * in_order, and flags-clang-aarch64.txt, keep the compiler to the order written here.
 *
 * `form`, `type`, `rows`, `steps` and `width` are constants wherever these functions are used, so
 * every EACH unrolls and every test of them disappears. A tail is the same code with a narrower
 * `width`: one vector, then one element.
 *
 * Error budget, in units of e = 2^-23 against the contract's 32: the sums, with 32 terms to a lane,
 * cost about 16 on a row built to hurt and under 2 on real ones; rounding the mean costs at most 2;
 * the square root, the divide and apply's three operations cost 2.5.
 */
#ifdef __aarch64__
#include "neon_steps.h"

enum { GROUP = 4 }; /* the most rows in flight: 16 vectors, half of the registers */

/* Vector k of slot i. */
#define EACH_VECTOR(i, slots, k, width) \
    EACH(i, slots)                      \
        EACH(k, vectors_in(width))

/* ---- Sums ---- */

struct summing {
    const char *x[GROUP];
    vec centre[GROUP];
    step linear[GROUP], squares[GROUP]; /* of d or |d|, and of d^2 */
};

enum { SUM_LINEAR = SUM_PLAIN | SUM_MAGNITUDES };

/* Takes `steps` steps of `width` columns in each row. The first step of a block sets the
 * accumulators, which saves clearing them. */
INLINE void accumulate(unsigned form, enum element type, size_t rows, size_t steps, size_t width,
                       bool first, struct summing *at) {
    size_t slots = rows * steps;
    step d[GROUP];
    EACH(i, slots) take(type, &at->x[i % rows], width, d[i]);
    EACH(i, slots) widen_step(type, width, d[i]);

    if (form & CENTRED)
        EACH_VECTOR(i, slots, k, width) d[i][k] = vsubq_f32(d[i][k], at->centre[i % rows]);
    if (form & SUM_MAGNITUDES)
        EACH_VECTOR(i, slots, k, width) d[i][k] = vabsq_f32(d[i][k]);
    if (width == 1) /* it fills all four lanes, and must count once */
        EACH(i, slots) d[i][0] = vcopyq_laneq_f32(splat(0), 0, d[i][0], 0);

    EACH(n, steps) {
        if (form & SUM_LINEAR)
            EACH_VECTOR(r, rows, k, width) {
                vec *sum = &at->linear[r][k], term = d[n * rows + r][k];
                *sum = in_order(first ? term : vaddq_f32(*sum, term));
            }
        if (form & SUM_SQUARES)
            EACH_VECTOR(r, rows, k, width) {
                vec *sum = &at->squares[r][k], term = d[n * rows + r][k];
                *sum = in_order(first ? vmulq_f32(term, term) : vfmaq_f32(*sum, term, term));
            }
    }
}

INLINE void fold(unsigned form, size_t rows, struct summing *at, size_t into, size_t from) {
    EACH(r, rows) {
        if (form & SUM_LINEAR) at->linear[r][into] += at->linear[r][from];
        if (form & SUM_SQUARES) at->squares[r][into] += at->squares[r][from];
    }
}

/* Sums whole steps, and folds each row's four accumulators into the first. Fewer than four rows
 * take two steps to a turn, which halves the loop's cost. A row adds in the same order either way.
 */
INLINE void sum_steps(unsigned form, enum element type, size_t rows, size_t steps,
                      struct summing *at) {
    size_t per_turn = rows == GROUP ? 1 : 2;
    size_t at_once = rows == 1 ? 2 : 1; /* two rows' accumulators leave registers for one step */
    size_t parts = per_turn / at_once;
    accumulate(form, type, rows, 1, STEP, true, at);
    if (--steps % per_turn) accumulate(form, type, rows, 1, STEP, false, at);
    for (size_t turns = steps / per_turn; turns; turns--)
        EACH(part, parts) accumulate(form, type, rows, at_once, STEP, false, at);

    fold(form, rows, at, 0, 1);
    fold(form, rows, at, 2, 3);
    fold(form, rows, at, 0, 2);
}

/* Sums fewer than 16 columns. */
INLINE void sum_tail(unsigned form, enum element type, size_t rows, size_t columns,
                     struct summing *at) {
    for (size_t left = columns / LANES; left; left--)
        accumulate(form, type, rows, 1, LANES, false, at);
    for (size_t left = columns % LANES; UNLIKELY(left); left--)
        accumulate(form, type, rows, 1, 1, false, at);
}

/* Sums rows `from` to `to` of a batch, `rows` at a time. */
INLINE void sum_groups(unsigned form, enum element type, size_t rows, const struct batch *batch,
                       ptrdiff_t stride, size_t from, size_t to, const real *centres,
                       batch_sums sums) {
    const char *next = batch->x + (ptrdiff_t)from * stride;
    size_t length = batch->length;
    for (size_t row = from; row < to; row += rows) {
        struct summing at;
        EACH(r, rows) {
            at.x[r] = NEXT_ROW(next, stride);
            if (form & CENTRED) at.centre[r] = splat(centres[row + r]);
        }
        if (UNLIKELY(length < STEP))
            EACH(r, rows) at.linear[r][0] = at.squares[r][0] = splat(0);
        else
            sum_steps(form, type, rows, length / STEP, &at);
        if (length % STEP) sum_tail(form, type, rows, length % STEP, &at);

        real *linear = sums[form & SUM_PLAIN ? PLAIN : MAGNITUDES], *squares = sums[SQUARES];
        if (form & SUM_LINEAR) store_lanes(linear + row, rows, across_lanes(rows, at.linear));
        if (form & SUM_SQUARES) store_lanes(squares + row, rows, across_lanes(rows, at.squares));
    }
}

INLINE void sum_rows(unsigned form, enum element type, const struct job *job,
                     const struct batch *batch, const real *centres, batch_sums sums) {
    /* 16 accumulators cover the latency of a multiply-add on every core, and leave registers for
     * the loads: four rows with one kind of sum, or two rows with both. */
    size_t group = form & SUM_PLAIN ? GROUP / 2 : GROUP;
    size_t rows = batch->rows, grouped = rows - rows % group;
    sum_groups(form, type, group, batch, job->x.stride, 0, grouped, centres, sums);
    sum_groups(form, type, 1, batch, job->x.stride, grouped, rows, centres, sums);
}

/* ---- Apply ---- */

struct applying {
    const char *x[GROUP], *weight, *bias;
    char *y[GROUP];
    vec mean[GROUP], factors;
};

/* Turns z from x into (x - mean) * factor * weight + bias, for `slots` slots from slot `first` on.
 * fmla overwrites its addend, so each slot loads the bias anew, into what becomes its result. */
INLINE void transform(unsigned form, enum element type, size_t rows, size_t width, size_t first,
                      size_t slots, struct applying *at, step weight[], step z[]) {
    step bias[GROUP];
    EACH(i, slots) widen_step(type, width, z[i]);
    if (form & CENTRED)
        EACH_VECTOR(i, slots, k, width)
            z[i][k] = in_order(vsubq_f32(z[i][k], at->mean[(first + i) % rows]));

    EACH(i, slots) {
        size_t row = (first + i) % rows;
        if (form & WEIGHTED && row == 0) take(REAL, &at->weight, width, weight[i]);
        if (form & BIASED && row == rows - 1) {
            take(REAL, &at->bias, width, bias[i]);
        } else if (form & BIASED) {
            load_step(REAL, at->bias, width, bias[i]);
            OPAQUE(at->bias); /* or the next load becomes four moves */
        }
    }

    EACH_VECTOR(i, slots, k, width)
        z[i][k] = in_order(vmulq_n_f32(z[i][k], at->factors[(first + i) % rows]));
    EACH_VECTOR(i, slots, k, width)
        z[i][k] = in_order(affine(form, z[i][k], weight[i / rows][k], bias[i][k]));
    narrow_steps(type, width, slots, z);
}

/* One turn of the apply loop: `steps` steps of `width` columns in each row. The rows share one load
 * of the weights. With a bias there are registers for two whole steps only, so four rows go as two
 * pairs, and the second pair's loads cover the wait for the first pair's results. */
INLINE void apply_turn(unsigned form, enum element type, size_t rows, size_t steps, size_t width,
                       struct applying *at) {
    size_t slots = rows * steps, early = form & BIASED && width == STEP ? 2 : slots;
    step z[GROUP], weight[GROUP];
    EACH(i, early) take(type, &at->x[i % rows], width, z[i]);
    transform(form, type, rows, width, 0, early, at, weight, z);
    EACH(i, slots - early) take(type, &at->x[early + i], width, z[early + i]);
    EACH(i, early) put(type, &at->y[i % rows], width, z[i]);
    transform(form, type, rows, width, early, slots - early, at, weight, z + early);
    EACH(i, slots - early) put(type, &at->y[early + i], width, z[early + i]);
}

/* Applies to rows `from` to `to` of a batch, `rows` at a time. */
INLINE void apply_groups(unsigned form, enum element type, size_t rows, const struct job *job,
                         const struct batch *batch, size_t from, size_t to, const real *means,
                         const real *factors) {
    size_t length = batch->length, steps = rows == 1 ? 2 : 1, span = steps * STEP;
    ptrdiff_t x_stride = job->x.stride, y_stride = job->y.stride;
    const char *weight = batch->weight, *bias = batch->bias;
    const char *x = batch->x + (ptrdiff_t)from * x_stride;
    char *y = batch->y + (ptrdiff_t)from * y_stride;
    for (size_t row = from; row < to; row += rows) {
        struct applying at = {.weight = weight, .bias = bias};
        EACH(r, rows) {
            at.x[r] = NEXT_ROW(x, x_stride);
            at.y[r] = NEXT_ROW(y, y_stride);
            if (form & CENTRED) at.mean[r] = splat(means[row + r]);
        }
        at.factors = load(REAL, factors, row, rows, 0);

        for (size_t left = length / span; left; left--)
            apply_turn(form, type, rows, steps, STEP, &at);
        if (length % span == 0) continue;
        for (size_t left = length % span / LANES; left; left--)
            apply_turn(form, type, rows, 1, LANES, &at);
        for (size_t left = length % LANES; UNLIKELY(left); left--)
            apply_turn(form, type, rows, 1, 1, &at);
    }
}

INLINE void apply_rows(unsigned form, enum element type, const struct job *job,
                       const struct batch *batch, const real *means, const real *factors) {
    size_t rows = batch->rows, grouped = rows - rows % GROUP;
    apply_groups(form, type, GROUP, job, batch, 0, grouped, means, factors);
    apply_groups(form, type, 1, job, batch, grouped, rows, means, factors);
}

#include "neon_short.h"

#define KERNELS armnorm_neon_f32
#include "kernels.h"
#endif
