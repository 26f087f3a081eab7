/* Row statistics: where they are kept, how sums become them, and the check of their accuracy.
 *
 * variance = mean(d^2) - mean(d)^2, for deviations d from any centre. If mean(d)^2 <= variance, the
 * subtraction at most doubles the error of the sums. So a row is summed around 0 first, and goes to
 * fallback-inl.h only if that check fails.
 *
 * Needs the primitive square_roots(row_vec). */
#pragma once

#include "kernel/real-inl.h"

/* A sum microkernel takes the first three from a row's deviations, d = x * scale - centre.
 * An apply microkernel writes y = (d - shift) * rstd * weight + bias. */
enum statistic {
    SUM,     /* of d */
    SQUARES, /* the sum of d^2 */
    ABSMAX,  /* the largest |d| */
    SUMS,
    SCALE = SUMS, /* a power of two, so it costs no accuracy */
    CENTRE,
    SHIFT,    /* the part of the mean that is too fine for the centre to hold */
    RSTD,     /* in the Lp norms, 1 / norm */
    ACCURATE, /* a mask: the four above are final */
    STATISTICS_OF_ROW,
    COMPENSATION =
        STATISTICS_OF_ROW, /* in columns: what rounding has taken from SUM, and from SQUARES */
    STATISTICS_OF_LANE = COMPENSATION + 2,
};

/* One array for each statistic, with a value for each row. */
struct statistics {
    real *first;
    size_t pitch;
};

INLINE real *statistic(struct statistics s, size_t which) { return s.first + which * s.pitch; }

INLINE struct statistics from_row(struct statistics s, size_t row) {
    return (struct statistics){s.first + row, s.pitch};
}

/* Which terms of those two formulas a microkernel has. They are constants in every hot loop. */
enum flags {
    TAKES_SUM = 1 << SUM,
    TAKES_SQUARES = 1 << SQUARES,
    TAKES_ABSMAX = 1 << ABSMAX,
    ABSOLUTE = 1 << 3,  /* the sum is of |d| */
    ZERO_TEST = 1 << 4, /* the absmax need only tell zero from all else */
    ADDS = 1 << 5,      /* the residual is added to x first */
    KEEPS = 1 << 6,     /* what is summed is also written to the total, as reals */
    SCALED = 1 << 7,
    CENTRED = 1 << 8,
    SHIFTED = 1 << 9,
    WEIGHTED = 1 << 10,
    BIASED = 1 << 11,
    UNIFORM = 1 << 12,     /* one weight and one bias serve a whole row, or in columns a line */
    PER_ELEMENT = 1 << 13, /* in columns: each line has parameters of its own for the lanes */
    IN_COLUMNS = 1 << 14,
    APPLIES = 1 << 15,
    RECTIFIED = 1 << 16, /* ReLU follows */

    /* The elementwise microkernel has no statistics. It takes ADDS, and these. */
    ELEMENTWISE = 1 << 17,
    GATED = 1 << 18,
    ALIKE = 1 << 19,       /* the residual or the gate has the result's type */
    VIA_FLOAT32 = 1 << 20, /* the result is rounded to float first */
    ACTIVATION = 1 << 21,  /* times an enum armnorm_activation, so it stays the highest */

    MOMENTS = TAKES_SUM | TAKES_SQUARES,
    AFFINE = WEIGHTED | BIASED,
    FAR = CENTRED | SHIFTED, /* for a mean that is far from 0 */
    APPLIES_DOWN = APPLIES | IN_COLUMNS,
};

/* A microkernel is one loop over a tile. variants-inl.h compiles it with constant flags and types.
 */
#define MICROKERNEL(name)                                                  \
    INLINE void name(unsigned flags, enum dtype x_type, enum dtype y_type, \
                     const struct tile *tile, struct statistics statistics)

typedef void variant(const struct tile *, struct statistics);

/* The sums that an operation takes first. */
INLINE unsigned first_sums(enum operation operation) {
    return operation == LAYER_NORM ? MOMENTS
           : operation == L1_NORM  ? TAKES_SUM | ABSOLUTE
           : operation == MAX_NORM ? TAKES_ABSMAX
                                   : TAKES_SQUARES;
}

/* The one that measures a row's size. */
INLINE enum statistic size_sum(enum operation operation) {
    return operation == L1_NORM ? SUM : operation == MAX_NORM ? ABSMAX : SQUARES;
}

/* Kahan's summation, for reals or vectors of them: `compensation` keeps what rounding took from
 * `total`, so the error of a long row's total does not grow with its number of blocks. */
#define ADD_COMPENSATED(total, compensation, term)          \
    do {                                                    \
        __typeof__(total) addend = (term) + (compensation); \
        __typeof__(total) rounded = (total) + addend;       \
        (compensation) = addend - (rounded - (total));      \
        (total) = rounded;                                  \
    } while (0)

/* Takes the sum of one more part of a row into its total. */
INLINE void add_partial(enum statistic sum, real *total, real *compensation, real partial) {
    if (sum == ABSMAX)
        *total = greater_magnitude(*total, partial);
    else
        ADD_COMPENSATED(*total, *compensation, partial);
}

/* ---- ROW_LANES rows at a time ---- */

INLINE row_vec get(struct statistics s, enum statistic which) {
    row_vec rows;
    memcpy(&rows, statistic(s, which), sizeof rows);
    return rows;
}

INLINE void set(struct statistics s, enum statistic which, row_vec rows) {
    memcpy(statistic(s, which), &rows, sizeof rows);
}

INLINE row_vec in_all_rows(real value) { return value - (row_vec){0}; }

INLINE bool all_rows(row_mask mask) {
    uint64_t halves[2];
    memcpy(halves, &mask, sizeof halves);
    return (halves[0] & halves[1]) == UINT64_MAX;
}

INLINE bool any_row(row_mask mask) { return !all_rows(~mask); }

/* ---- The accuracy check. NaN fails it. ---- */

struct checked {
    row_vec mean, spread, rstd; /* z = (x - mean) * rstd, in the rows that are accurate */
    row_mask accurate;
};

/* `least` is the variance below which cancellation may have spoilt it. */
INLINE struct checked check_variance(row_vec mean, row_vec variance, row_vec least, real eps) {
    row_vec plus_eps = variance + eps;
    return (struct checked){mean, variance, 1 / square_roots(plus_eps),
                            (least <= variance) & (plus_eps <= VAST)};
}

INLINE struct checked check_moments(struct statistics s, real per_element, real eps) {
    row_vec mean = get(s, SUM) * per_element, square_of_mean = mean * mean;
    return check_variance(mean, get(s, SQUARES) * per_element - square_of_mean,
                          square_of_mean + TINY, eps);
}

/* For every operation but layer norm. */
INLINE struct checked check_size(enum operation operation, row_vec sum, real per_element,
                                 real eps) {
    struct checked checked = {0};
    row_vec divisor;
    if (operation == RMS_NORM) {
        row_vec plus_eps = sum * per_element + eps;
        checked.accurate = (plus_eps >= TINY) & (plus_eps <= VAST);
        divisor = square_roots(plus_eps);
    } else {
        checked.spread = operation == L2_NORM ? square_roots(sum) : sum;
        divisor = choose(checked.spread < eps, in_all_rows(eps), checked.spread);
        checked.accurate = (sum * per_element >= TINY) & (divisor <= VAST);
    }
    checked.rstd = 1 / divisor;
    return checked;
}

/* ---- The statistics that the caller asked for ---- */

INLINE bool wants_statistics(const struct tile *tile) {
    return tile->mean.data || tile->spread.data || tile->inv_std.data;
}

/* Writes `count` adjacent values of each, from row `first` on. */
INLINE void report(const struct tile *tile, size_t first, size_t count, const void *mean,
                   const void *spread, const void *inv_std) {
    size_t at = first * sizeof(real), size = count * sizeof(real);
    if (tile->mean.data) memcpy(tile->mean.data + at, mean, size);
    if (tile->spread.data) memcpy(tile->spread.data + at, spread, size);
    if (tile->inv_std.data) memcpy(tile->inv_std.data + at, inv_std, size);
}

INLINE void report_row(const struct tile *tile, size_t row, real mean, real spread, real inv_std) {
    report(tile, row, 1, &mean, &spread, &inv_std);
}

/* The chosen lanes are the rows from `first` on, as far as the tile has any. */
NOINLINE void report_lanes(const struct tile *tile, size_t first, row_mask chosen, row_vec mean,
                           row_vec spread, row_vec inv_std) {
    UNROLL(lane, ROW_LANES)
        if (first + lane < tile->rows && chosen[lane])
            report_row(tile, first + lane, mean[lane], spread[lane], inv_std[lane]);
}

INLINE void report_rows(const struct tile *tile, size_t first, struct checked rows) {
    if (first + ROW_LANES <= tile->rows)
        report(tile, first, ROW_LANES, &rows.mean, &rows.spread, &rows.rstd);
    else
        report_lanes(tile, first, ~(row_mask){0}, rows.mean, rows.spread, rows.rstd);
}

/* A flat row is one whose deviations are all zero. It gets an rstd of 0, but reports this. */
INLINE real inv_std_when_flat(const struct tile *tile) {
    return tile->inv_std.data ? (real)(1 / __builtin_sqrt(tile->eps)) : 0;
}

/* ---- A tile's rows, after their first sums ---- */

/* The lanes past the last row get sums that pass the check. */
INLINE real padding(enum statistic sum) { return sum == SUM ? 0x1p-10f : 1; }

INLINE bool check_rows_as(enum operation operation, const struct tile *tile, struct statistics s,
                          real per_element) {
    row_mask accurate = ~(row_mask){0};
    real eps = (real)tile->eps;
    bool wanted = wants_statistics(tile);
    size_t row = 0, rows = tile->rows;
    do {
        struct statistics own = from_row(s, row);
        struct checked checked =
            operation == LAYER_NORM
                ? check_moments(own, per_element, eps)
                : check_size(operation, get(own, size_sum(operation)), per_element, eps);
        accurate &= checked.accurate;
        set(own, CENTRE, checked.mean);
        set(own, ACCURATE, (row_vec)checked.accurate);
        set(own, RSTD, checked.rstd);
        if (wanted) report_rows(tile, row, checked); /* the fallback reports its rows again */
    } while ((row += ROW_LANES) < rows);
    return all_rows(accurate);
}

/* Returns whether every row is accurate. */
INLINE bool check_rows(const struct tile *tile, struct statistics s, real per_element) {
    enum operation operation = tile->operation;
    return operation == LAYER_NORM ? check_rows_as(LAYER_NORM, tile, s, per_element)
           : operation == RMS_NORM ? check_rows_as(RMS_NORM, tile, s, per_element)
                                   : check_rows_as(operation, tile, s, per_element);
}

/* ---- For the kernels that keep short rows in registers ---- */

/* Fewer rows than ROW_LANES are taken one at a time. Each fills all lanes, with strides of 0, so
 * that it has the bits that it has among others. This is also a copy that no store can alias. */
INLINE struct tile lanes_view(const struct tile *given, size_t rows) {
    struct tile tile = *given;
    if (rows < ROW_LANES) tile.x.stride = tile.y.stride = tile.weight.stride = tile.bias.stride = 0;
    return tile;
}

/* Returns whether all rows are accurate now. */
INLINE bool accept_flat_rows(struct checked *checked, row_vec *rstd, row_mask flat, real inv_std) {
    flat &= ~checked->accurate;
    *rstd = choose(flat, (row_vec){0}, *rstd);
    checked->rstd = choose(flat, in_all_rows(inv_std), checked->rstd);
    return all_rows(checked->accurate | flat);
}

INLINE void report_short_rows(const struct tile *tile, size_t first, size_t count,
                              struct checked rows) {
    if (UNLIKELY(count == 1))
        return report_row(tile, first, rows.mean[0], rows.spread[0], rows.rstd[0]);
    report(tile, first, ROW_LANES, &rows.mean, &rows.spread, &rows.rstd);
}
