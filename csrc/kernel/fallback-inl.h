/* The fallback, for rows that have failed the accuracy check, in either layout. It has three
 * remedies. Each leaves the accurate rows alone, and what it does to a row depends on that row
 * only.
 *
 *  1. Rows of zeros, such as padding, need at most a look at their bits.
 *  2. In layer norm, a row is summed again around its mean, and if need be once more.
 *  3. What is left is near overflow or underflow, or all but constant. It is rescaled or recentred
 *     until it passes, with its statistics in double. */
#pragma once

struct fallback {
    const struct tile *tile;
    struct statistics statistics;
    /* Takes these sums, of at least the rows that are not accurate. */
    void (*sum_again)(const struct fallback *, unsigned flags);
    void *context;
};

#define EACH_ROW_VECTOR(row, fallback) \
    for (size_t row = 0, rows = (fallback)->tile->rows; row < rows; row += LANES)

INLINE bool is_accurate(struct statistics s, size_t row) {
    real_bits bits;
    memcpy(&bits, statistic(s, ACCURATE) + row, sizeof bits);
    return bits;
}

/* Marks a row as accurate, and reports its statistics. Returns true. */
INLINE bool accept_row(const struct tile *tile, size_t row, struct statistics s, real rstd,
                       real mean, real spread, real inv_std) {
    statistic(s, RSTD)[row] = rstd;
    memset(statistic(s, ACCURATE) + row, 0xff, sizeof(real));
    report_row(tile, row, mean, spread, inv_std);
    return true;
}

/* Rows of layer norm whose sums are both 0. They may hold values too small to square, but their
 * centre is their mean, and an ordinary eps is all of their divisor. Standardize cannot pass them,
 * since the std of such values is not too small to report. */
INLINE lane_mask have_zero_sums(const struct tile *tile, struct statistics s) {
    real eps = (real)tile->eps;
    if (!(eps >= TINY && eps <= VAST) || tile->standardize) return (lane_mask){0};
    return (LANES_OF(s, SUM) == 0) & (LANES_OF(s, SQUARES) == 0);
}

/* What ddof multiplies one row's variance by. */
INLINE double correction_of(const struct tile *tile, struct statistics s, size_t row) {
    if (!tile->standardize) return 1;
    return correction_for(tile->standardize,
                          tile->masked ? statistic(s, COUNT)[row] : (double)tile->length);
}

/* ---- 1. Zeros. Like the next remedy, this returns whether every row is now accurate. ---- */

INLINE bool accept_zero_rows(const struct fallback *fallback) {
    const struct tile *tile = fallback->tile;
    struct statistics s = fallback->statistics;
    enum statistic sum = size_sum(tile->operation);
    lane_mask all = ~(lane_mask){0}, ruled_out = all;
    EACH_ROW_VECTOR(row, fallback) {
        struct statistics own = from_row(s, row);
        lane_mask accurate = (lane_mask)LANES_OF(own, ACCURATE);
        if (tile->operation == LAYER_NORM) accurate |= have_zero_sums(tile, own);
        LANES_OF(own, ACCURATE) = (vec)accurate;
        LANES_OF(own, ABSMAX) = LANES_OF(own, sum);
        LANES_OF(own, SHIFT) = splat(0);
        ruled_out &= accurate | (LANES_OF(own, sum) != 0);
        all &= accurate;
    }
    if (all_lanes(ruled_out)) return all_lanes(all);

    if (sum == SQUARES) fallback->sum_again(fallback, TAKES_ABSMAX); /* they may have underflowed */
    bool done = true;
    real inv_std = inv_std_when_flat(tile);
    for (size_t row = 0; row < tile->rows; row++) {
        if (is_accurate(s, row)) continue;
        real zero = 0 * (real)correction_of(tile, s, row); /* or NaN */
        done &= statistic(s, ABSMAX)[row] == 0 && accept_row(tile, row, s, zero, 0, zero, inv_std);
    }
    return done;
}

/* ---- 2. Recentring ---- */

/* Rounding takes a constant row's mean a little off its value. Centring on the value saves a pass.
 * A masked row goes without, as its first element may not count. */
INLINE void centre_constant_rows(const struct tile *tile, struct statistics s) {
    const real nearness =
        0x1p19f; /* a mean within 1 part in this of the first element may be that element */
    enum dtype type = tile->x.type;
    for (size_t row = 0; !tile->group && !tile->masked && row < tile->rows; row++) {
        const char *x = row_at(&tile->x, row);
        real first = is_integer(type) ? read_integer(type, x) : read_element(type, x);
        real *centre = statistic(s, CENTRE) + row, gap = (first - *centre) * nearness;
        if (gap * gap < first * first && !is_accurate(s, row)) *centre = first;
    }
}

/* Standardize's check of recentred rows. Around a centre of ordinary size, no deviation is too
 * small to square, so a row with no squares is constant. Tables often have such columns. */
INLINE struct checked accept_constant_rows(const struct tile *tile, struct statistics s,
                                           struct checked checked) {
    checked = with_ddof(tile->standardize, tile->eps, counts_of(tile, s), checked);
    vec ulp = LANES_OF(s, CENTRE) / UNIT_SPACED;
    lane_mask constant = (LANES_OF(s, SQUARES) == 0) & (ulp * ulp >= TINY);
    checked.rstd = choose(constant, checked.spread, checked.rstd); /* 0, or NaN */
    checked.accurate |= constant;
    return checked;
}

/* Adds SHIFTED to the flags if a row needs it. */
NOINLINE bool recentre(const struct fallback *fallback, unsigned *flags) {
    const struct tile *tile = fallback->tile;
    vec per_element = splat(1 / (real)tile->length);
    lane_mask all = ~(lane_mask){0}, any_far = {0};
    fallback->sum_again(fallback, MOMENTS | CENTRED);
    EACH_ROW_VECTOR(row, fallback) {
        struct statistics own = from_row(fallback->statistics, row);
        lane_mask open = ~(lane_mask)LANES_OF(own, ACCURATE);
        if (all_lanes(~open)) continue;
        if (tile->masked) per_element = 1 / LANES_OF(own, COUNT);
        struct checked checked = check_moments(own, per_element, (real)tile->eps);
        vec centre = LANES_OF(own, CENTRE), shift = checked.mean, variance = checked.spread;
        checked.mean += centre;
        if (tile->standardize) checked = accept_constant_rows(tile, own, checked);
        lane_mask passed = open & (checked.accurate | have_zero_sums(tile, own));

        /* A mean that is rounded to a real is off by up to half an ulp. That is little enough
         * within 4 std of 0. Further out it is subtracted in two terms. */
        lane_mask far = passed & (checked.mean * checked.mean > 16 * variance) & (shift != 0);
        LANES_OF(own, CENTRE) = choose(open & ~far, checked.mean, centre);
        LANES_OF(own, SHIFT) = choose(far, shift, LANES_OF(own, SHIFT));
        LANES_OF(own, RSTD) = choose(open, checked.rstd, LANES_OF(own, RSTD));
        LANES_OF(own, ACCURATE) = (vec)(~open | passed);
        if (wants_statistics(tile)) report_rows(tile, row, open, checked);
        all &= ~open | passed;
        any_far |= far;
    }
    if (!all_lanes(~any_far)) *flags |= SHIFTED;
    return all_lanes(all);
}

/* ---- 3. Rescaling ---- */

/* The power of two that brings `size` to between 1 and 2, as far as one exists. */
INLINE real prescale_for(double size) {
    double power = BIT_CAST(double, uint64_t, BIT_CAST(uint64_t, double, size) & 0x7ffULL << 52);
    return power > MAX_PRESCALE       ? 1 / MAX_PRESCALE
           : power < 1 / MAX_PRESCALE ? MAX_PRESCALE
                                      : (real)(1 / power);
}

/* Checks one row by all three sums. Either accepts it, or moves its prescale or its centre. */
NOINLINE bool refine(const struct tile *tile, size_t row, struct statistics s, size_t attempt) {
    struct statistics own = from_row(s, row);
    enum operation operation = tile->operation;
    bool lp = operation != LAYER_NORM && operation != RMS_NORM;
    real *centre = statistic(own, CENTRE);
    double prescale = *statistic(own, PRESCALE), absmax = *statistic(own, ABSMAX);
    double least = lp ? tile->eps : __builtin_sqrt(tile->eps); /* the divisor of a flat row */
    double count = tile->masked ? *statistic(own, COUNT) : (double)tile->length;
    double mean_square = *statistic(own, SQUARES) / count;
    bool in_range = mean_square >= TINY && mean_square <= VAST && least * least <= VAST;

    if (absmax != 0 && !in_range && prescale == 1) {
        *statistic(own, PRESCALE) = prescale_for(absmax + __builtin_fabs(*centre));
        if (*statistic(own, PRESCALE) != 1) return *centre = 0, false;
    }

    /* No element is nearer to the mean than the real that is nearest to it. So with that centre
     * the check passes, and two moves reach it. A third is allowed for rounding, both before the
     * one rescaling and after it. */
    enum { MOVES = 3 };
    double shift = operation == LAYER_NORM ? *statistic(own, SUM) / count : 0;
    double variance = mean_square - shift * shift;
    if (shift * shift > variance && attempt < MOVES + 1 + MOVES)
        return *centre += (real)shift, false;

    variance *= correction_of(tile, s, row);
    double sum = *statistic(own, size_sum(operation));
    double spread = !lp ? variance : operation == L2_NORM ? __builtin_sqrt(sum) : sum;
    double scaled_least = least * prescale, rstd, inv_std = 1 / least;
    if (!__builtin_isfinite(mean_square)) { /* even rescaled: the row holds NaN or Inf */
        rstd = inv_std = spread = shift = __builtin_nan("");
    } else if (absmax == 0 || variance != variance) { /* the second if ddof leaves no divisor */
        rstd = variance;
    } else if (scaled_least > 0x1p500) { /* eps dwarfs the row, and its square would overflow */
        rstd = inv_std / prescale;
    } else if (lp) {
        rstd = 1 / (spread > scaled_least ? spread : scaled_least);
    } else {
        rstd = 1 / __builtin_sqrt(variance + scaled_least * scaled_least);
        inv_std = rstd * prescale;
    }
    *statistic(own, SHIFT) = (real)shift;
    spread = tile->standardize ? __builtin_sqrt(spread) : lp ? spread : spread / prescale;
    return accept_row(tile, row, s, (real)rstd, (real)((*centre + shift) / prescale),
                      (real)(spread / prescale), (real)inv_std);
}

NOINLINE unsigned rescale_rows(const struct fallback *fallback) {
    const struct tile *tile = fallback->tile;
    struct statistics s = fallback->statistics;
    for (size_t row = 0; row < tile->rows; row++) {
        statistic(s, PRESCALE)[row] = 1;
        if (!__builtin_isfinite(statistic(s, CENTRE)[row])) statistic(s, CENTRE)[row] = 0;
    }
    unsigned sums = first_sums(tile->operation) | TAKES_SQUARES | TAKES_ABSMAX, flags = 0;
    for (size_t attempt = 0, done = false; !done; attempt++) {
        fallback->sum_again(fallback, sums | PRESCALED | CENTRED);
        done = true;
        for (size_t row = 0; row < tile->rows; row++)
            done &= is_accurate(s, row) || refine(tile, row, s, attempt);
    }
    for (size_t row = 0; row < tile->rows; row++) {
        if (statistic(s, PRESCALE)[row] != 1) flags |= PRESCALED;
        if (statistic(s, SHIFT)[row] != 0) flags |= CENTRED | SHIFTED;
    }
    return flags;
}

/* ---- All three. Like rescale_rows, these return the further flags that apply needs. ---- */

NOINLINE unsigned recentre_rows(const struct fallback *fallback) {
    unsigned flags = 0;
    centre_constant_rows(fallback->tile, fallback->statistics);
    if (recentre(fallback, &flags) || recentre(fallback, &flags)) return flags;
    return rescale_rows(fallback);
}

NOINLINE unsigned fall_back(const struct fallback *fallback) {
    if (accept_zero_rows(fallback)) return 0;
    return (fallback->tile->operation == LAYER_NORM ? recentre_rows : rescale_rows)(fallback);
}
