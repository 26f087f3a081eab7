/* Row statistics: where they are kept, how sums become them, and the check of their accuracy.
 * A vector holds one statistic of LANES rows, so that those share a square root and a divide.
 *
 * variance = mean(d^2) - mean(d)^2, for deviations d from any centre. If mean(d)^2 <= variance, the
 * subtraction at most doubles the error of the sums. So a row is summed around 0 first, and goes to
 * fallback-inl.h only if that check fails. */
#pragma once

/* Within a block, COUNT is a sum of masks. */
INLINE vec combine(enum statistic sum, vec a, vec b) {
    return sum == ABSMAX  ? max_magnitude(a, b)
           : sum == COUNT ? (vec)((lane_mask)a + (lane_mask)b)
                          : a + b;
}

/* The first term sets a sum, which saves clearing it. Without the barrier gcc copies accumulators.
 */
INLINE vec accumulate(enum statistic sum, bool first, vec so_far, vec term) {
    if (sum == SQUARES)
        return OPAQUE_VECTOR(first ? term * term : multiply_add(term, term, so_far));
    return first ? term : OPAQUE_VECTOR(combine(sum, so_far, term));
}

/* A step goes through Kahan's summation as one wide vector. Its four chains are then interleaved,
 * which an in-order core needs. gcc would take such a vector through memory. */
INLINE void add_partial(enum statistic sum, size_t width, vec total[], vec compensation[],
                        const vec partial[]) {
#ifdef __clang__
    typedef real wide __attribute__((vector_size(sizeof(step)))) UNALIGNED;
    if (sum != ABSMAX && width == STEP) {
        ADD_COMPENSATED(*(wide *)total, *(wide *)compensation, *(const wide *)partial);
        return;
    }
#endif
    EACH_VECTOR(k)
        if (sum == ABSMAX)
            total[k] = max_magnitude(total[k], partial[k]);
        else
            ADD_COMPENSATED(total[k], compensation[k], partial[k]);
}

INLINE real total_of(enum statistic sum, const real *partials, size_t count, size_t stride) {
    vec total = splat(*partials), compensation = splat(0);
    for (size_t i = 1; i < count; i++)
        add_partial(sum, LANES, &total, &compensation, (vec[]){splat(partials[i * stride])});
    return total[0];
}

/* ---- Where they are kept: one array for each statistic, with a value for each row ---- */

struct statistics {
    real *first;
    size_t pitch;
};

INLINE real *statistic(struct statistics s, size_t which) { return s.first + which * s.pitch; }

INLINE struct statistics from_row(struct statistics s, size_t row) {
    return (struct statistics){s.first + row, s.pitch};
}

#define LANES_OF(s, which) (*(unaligned_vec *)statistic(s, which))

/* The lanes past the last row get sums that pass the check: a small mean, and a size of 1. */
INLINE real padding(enum statistic sum) { return sum == SUM ? 0x1p-10f : 1; }

/* ---- The accuracy check. NaN fails it. ---- */

struct checked {
    vec mean, spread, rstd; /* z = (x - mean) * rstd, in the rows that are accurate */
    lane_mask accurate;
};

/* `least` is the variance below which cancellation may have spoilt it. */
INLINE struct checked check_variance(vec mean, vec variance, vec least, real eps) {
    vec plus_eps = variance + eps;
    return (struct checked){mean, variance, 1 / square_roots(plus_eps),
                            (least <= variance) & (plus_eps <= VAST)};
}

INLINE struct checked check_moments(struct statistics s, vec per_element, real eps) {
    vec mean = LANES_OF(s, SUM) * per_element, square_of_mean = mean * mean;
    return check_variance(mean, LANES_OF(s, SQUARES) * per_element - square_of_mean,
                          square_of_mean + TINY, eps);
}

/* For every operation but layer norm. */
INLINE struct checked check_size(enum operation operation, vec sum, real per_element, real eps) {
    struct checked checked = {0};
    vec divisor;
    if (operation == RMS_NORM) {
        vec plus_eps = sum * per_element + eps;
        checked.accurate = (plus_eps >= TINY) & (plus_eps <= VAST);
        divisor = square_roots(plus_eps);
    } else {
        checked.spread = operation == L2_NORM ? square_roots(sum) : sum;
        divisor = choose(checked.spread < eps, splat(eps), checked.spread);
        checked.accurate = (sum * per_element >= TINY) & (divisor <= VAST);
    }
    checked.rstd = 1 / divisor;
    return checked;
}

/* ---- Standardize ---- */

INLINE vec counts_of(const struct tile *tile, struct statistics s) {
    if (tile->masked) return LANES_OF(s, COUNT);
    return splat((real)tile->length);
}

/* What ddof multiplies a variance by. It is NaN unless the divisor is positive. */
INLINE double correction_for(const struct standardize *options, double count) {
    double divisor = count - options->ddof;
    return divisor > 0 ? count / divisor : __builtin_nan("");
}

/* The same for a vector. ddof is subtracted in two terms, since it may be close to the count. */
INLINE vec corrections_for(double ddof, vec counts) {
    if (ddof == 0) return splat(1);
    vec divisor = counts - (real)ddof - (real)(ddof - (real)ddof);
    return choose(divisor > 0, counts / divisor, splat(__builtin_nanf("")));
}

/* From layer norm's check of the counted elements to standardize's, whose spread is the std.
 * A row with no counted element has nothing to get wrong. */
INLINE struct checked with_ddof(const struct standardize *options, double eps, vec counts,
                                struct checked checked) {
    vec variance = checked.spread * corrections_for(options->ddof, counts);
    vec plus_eps = variance + (real)eps;
    checked.accurate = (checked.accurate & ~(plus_eps > VAST)) | (counts == 0);
    checked.spread = square_roots(variance);
    checked.rstd = 1 / (eps ? square_roots(plus_eps) : checked.spread);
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
INLINE void report_rows(const struct tile *tile, size_t first, lane_mask chosen,
                        struct checked rows) {
    if (first + LANES <= tile->rows && all_lanes(chosen))
        return report(tile, first, LANES, &rows.mean, &rows.spread, &rows.rstd);
    for (size_t lane = 0; lane < smaller(LANES, tile->rows - first); lane++)
        if (chosen[lane])
            report_row(tile, first + lane, rows.mean[lane], rows.spread[lane], rows.rstd[lane]);
}

/* A flat row is one whose deviations are all zero. It gets an rstd of 0, but reports this. */
INLINE real inv_std_when_flat(const struct tile *tile) {
    return tile->inv_std.data ? (real)(1 / __builtin_sqrt(tile->eps)) : 0;
}

/* ---- A tile's rows, after their first sums ---- */

INLINE bool check_rows_as(enum operation operation, bool standardizes, const struct tile *tile,
                          struct statistics s, real per_element) {
    lane_mask accurate = ~(lane_mask){0};
    real eps = (real)tile->eps;
    bool wanted = wants_statistics(tile);
    size_t row = 0, rows = tile->rows;
    do {
        struct statistics own = from_row(s, row);
        struct checked checked =
            operation == LAYER_NORM
                ? check_moments(own, splat(per_element), eps)
                : check_size(operation, LANES_OF(own, size_sum(operation)), per_element, eps);
        if (standardizes) {
            vec counts = counts_of(tile, own);
            checked = with_ddof(tile->standardize, tile->eps, counts,
                                check_moments(own, 1 / counts, eps));
        }
        accurate &= checked.accurate;
        LANES_OF(own, CENTRE) = checked.mean;
        LANES_OF(own, ACCURATE) = (vec)checked.accurate;
        LANES_OF(own, RSTD) = checked.rstd;
        if (wanted)
            report_rows(tile, row, ~(lane_mask){0}, checked); /* the fallback reports again */
    } while ((row += LANES) < rows);
    return all_lanes(accurate);
}

NOINLINE bool check_standardized_rows(const struct tile *tile, struct statistics s) {
    return check_rows_as(LAYER_NORM, true, tile, s, 0);
}

/* Returns whether every row is accurate. */
INLINE bool check_rows(const struct tile *tile, struct statistics s, real per_element) {
    enum operation operation = tile->operation;
    if (UNLIKELY(tile->standardize)) return check_standardized_rows(tile, s);
    return operation == LAYER_NORM ? check_rows_as(LAYER_NORM, false, tile, s, per_element)
           : operation == RMS_NORM ? check_rows_as(RMS_NORM, false, tile, s, per_element)
                                   : check_rows_as(operation, false, tile, s, per_element);
}
