/* The two formulas that the microkernels compute, and the flags that choose their terms:
 *
 *     sum:     the sums of d, where d = x * prescale - centre
 *     apply:   y = (d - shift) * rstd * weight + bias */
#pragma once

/* What is known of a row. */
enum statistic {
    SQUARES, /* the sum of d^2 */
    SUM,     /* of d */
    COUNT,   /* of the elements that count, in a masked tile */
    ABSMAX,  /* the largest |d| */
    SUMS,
    PRESCALE = SUMS, /* a power of two, so it costs no accuracy */
    CENTRE,
    SHIFT,    /* the part of the mean that is too fine for the centre to hold */
    RSTD,     /* in the Lp norms, 1 / norm */
    ACCURATE, /* a mask: the four above are final */
    STATISTICS_OF_ROW,
};

/* Which terms of those two formulas a microkernel has. They are constants in every hot loop. */
enum flags {
    TAKES_SQUARES = 1 << SQUARES,
    TAKES_SUM = 1 << SUM,
    TAKES_COUNT = 1 << COUNT,
    TAKES_ABSMAX = 1 << ABSMAX,
    PRESCALED = 1 << PRESCALE,
    CENTRED = 1 << CENTRE,
    SHIFTED = 1 << SHIFT,
    APPLIES = 1 << RSTD,
    WEIGHTED = 1 << 8,
    BIASED = 1 << 9,
    UNIFORM = 1 << 10,   /* one weight and one bias serve a whole row, or in columns a line */
    ADDS = 1 << 11,      /* x + residual is written to the total, and takes the place of x */
    WIDENS = 1 << 12,    /* x is also written to tile->widened */
    ABSOLUTE = 1 << 13,  /* the sum is of |d| */
    RECTIFIED = 1 << 14, /* ReLU follows */
    IN_COLUMNS = 1 << 15,
    BEYOND_CACHE = 1 << 16,
    MASKED = 1 << 17,   /* where an element does not count, d is 0 and y is the fill */
    BY_BYTES = 1 << 18, /* with MASKED: a byte to each element is all that decides */
    BY_NAN = 1 << 19,   /* or NaN is */
    INTO_Y = 1 << 20,   /* before the sums, x is converted into y, which takes its place */

    /* The elementwise microkernel has no statistics. It takes ADDS, and these. */
    ELEMENTWISE = 1 << 21,
    SAME_TYPE = 1 << 22,   /* the residual has the result's type */
    VIA_FLOAT32 = 1 << 23, /* the result is rounded to float first */
    ACTIVATION = 1 << 24,  /* times an enum armnorm_activation, so it stays the highest */

    MOMENTS = TAKES_SUM | TAKES_SQUARES,
    MASKED_FIRST = MASKED | MOMENTS | TAKES_COUNT,
    MASKED_AGAIN = MASKED | MOMENTS | CENTRED,
    AFFINE = WEIGHTED | BIASED,
    APPLIES_IN_COLUMNS = APPLIES | IN_COLUMNS,
    SPLIT_MEAN = CENTRED | SHIFTED, /* for a mean that is far from 0 */
};

_Static_assert(APPLIES < WEIGHTED, "the statistics' flags come first");

/* The sums that `flags` names, and the statistics that it names as terms of those formulas. */
#define EACH_SUM(sum) \
    UNROLL(sum, SUMS) \
        if (flags & 1 << sum)
#define EACH_TERM(term)    \
    UNROLL(term, RSTD + 1) \
        if (term >= PRESCALE && flags & 1 << term)

/* The sums that an operation takes first. */
INLINE unsigned first_sums(enum operation operation) {
    return operation == LAYER_NORM ? MOMENTS
           : operation == L1_NORM  ? TAKES_SUM | ABSOLUTE
           : operation == MAX_NORM ? TAKES_ABSMAX
                                   : TAKES_SQUARES;
}

/* A masked tile's elements are counted once, along with those. */
INLINE unsigned first_sums_of(const struct tile *tile) {
    return tile->masked ? MOMENTS | TAKES_COUNT : first_sums(tile->operation);
}

/* The one that measures a row's size. */
INLINE enum statistic size_sum(enum operation operation) {
    return operation == L1_NORM ? SUM : operation == MAX_NORM ? ABSMAX : SQUARES;
}
