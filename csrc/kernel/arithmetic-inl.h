/* The formulas of statistics-inl.h on one step in registers, for the portable microkernels. */
#pragma once

struct terms {
    step scale, centre, shift, rstd, weight, bias;
};

INLINE void deviate(unsigned flags, size_t width, const struct terms *by, step x) {
    if (flags & SCALED)
        EACH_VECTOR(k) x[k] *= by->scale[k];
    if (flags & CENTRED)
        EACH_VECTOR(k) x[k] -= by->centre[k];
}

INLINE void accumulate(unsigned flags, size_t width, const step d, step sums[SUMS]) {
    if (flags & TAKES_SUM && flags & ABSOLUTE)
        EACH_VECTOR(k) sums[SUM][k] += absolute(d[k]);
    else if (flags & TAKES_SUM)
        EACH_VECTOR(k) sums[SUM][k] += d[k];
    if (flags & TAKES_SQUARES)
        EACH_VECTOR(k) sums[SQUARES][k] = multiply_add(d[k], d[k], sums[SQUARES][k]);
    if (flags & TAKES_ABSMAX)
        EACH_VECTOR(k) sums[ABSMAX][k] = max_magnitude(sums[ABSMAX][k], absolute(d[k]));
}

/* From x to y. */
INLINE void transform(unsigned flags, size_t width, const struct terms *by, step z) {
    deviate(flags, width, by, z);
    if (flags & SHIFTED)
        EACH_VECTOR(k) z[k] -= by->shift[k];
    EACH_VECTOR(k) z[k] *= by->rstd[k];
    if ((flags & AFFINE) == AFFINE)
        EACH_VECTOR(k) z[k] = multiply_add(z[k], by->weight[k], by->bias[k]);
    else if (flags & WEIGHTED)
        EACH_VECTOR(k) z[k] *= by->weight[k];
    else if (flags & BIASED)
        EACH_VECTOR(k) z[k] += by->bias[k];
    if (flags & RECTIFIED)
        EACH_VECTOR(k) z[k] = positive_part(z[k]);
}
