/* Layer norm and RMS norm of a contiguous float32 matrix, in plain C: the fallback for any CPU, and
 * the specification of the NEON kernels of the same names. Their last bits differ, chiefly because
 * NEON fuses its multiply-adds. */
#include <math.h>

#include "arch/backends.h"
#include "kernel/compiler.h" /* UNROLL(i, n), a for loop that is fully unrolled */
#include "kernel/matrix.h"

/* Four floats, with the usual operators. On a CPU without vectors they are four variables. */
typedef float four __attribute__((vector_size(16), aligned(4), may_alias));
#define FOUR_AT(pointer) (*(four *)(pointer))

struct sums {
    float sum, squares;
};

/* Sixteen partial sums keep the rounding errors small. They are folded into four, which take the
 * tail. The general kernel adds in this order too. */
INLINE struct sums sum_block(bool rms, const float *x, size_t columns) {
    four sums[4] = {0}, squares[4] = {0};
    size_t i = 0;
    for (; i + 16 <= columns; i += 16)
        UNROLL(k, 4) {
            four v = FOUR_AT(x + i + 4 * k);
            if (!rms) sums[k] += v;
            squares[k] += v * v;
        }
    four sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    four square = (squares[0] + squares[1]) + (squares[2] + squares[3]);
    for (; i < columns; i += 4) { /* the last four ends with the row, and counts only what is new */
        four v = FOUR_AT(x + (i + 4 <= columns ? i : columns - 4));
        if (i + 4 > columns) v *= FOUR_AT(LAST_LANES + columns - i);
        if (!rms) sum += v;
        square += v * v;
    }
    return (struct sums){(sum[0] + sum[1]) + (sum[2] + sum[3]),
                         (square[0] + square[1]) + (square[2] + square[3])};
}

/* Kahan's summation: `compensation` keeps what rounding has taken from the total. */
INLINE void add_compensated(float *total, float *compensation, float term) {
    float addend = term + *compensation, rounded = *total + addend;
    *compensation = addend - (rounded - *total);
    *total = rounded;
}

INLINE struct sums sum_row(bool rms, const float *x, size_t columns) {
    if (columns < BLOCK_COLUMNS + 16) return sum_block(rms, x, columns);
    struct sums total = {0}, compensation = {0};
    for (size_t i = 0, count; i < columns; i += count) {
        count = columns - i < BLOCK_COLUMNS + 16 ? columns - i : BLOCK_COLUMNS;
        struct sums block = sum_block(rms, x + i, count);
        add_compensated(&total.sum, &compensation.sum, block.sum);
        add_compensated(&total.squares, &compensation.squares, block.squares);
    }
    return total;
}

INLINE void normalize_row(const float *x, float mean, float rstd, const float *scale,
                          const float *bias, float *y, size_t columns) {
    size_t i = 0;
#pragma GCC unroll 4
    for (; i < columns / 4 * 4; i += 4) {
        four z = (FOUR_AT(x + i) - mean) * rstd;
        if (scale) z *= FOUR_AT(scale + i);
        if (bias) z += FOUR_AT(bias + i);
        FOUR_AT(y + i) = z;
    }
    for (; i < columns; i++) {
        float z = (x[i] - mean) * rstd;
        if (scale) z *= scale[i];
        if (bias) z += bias[i];
        y[i] = z;
    }
}

/* RMS norm is layer norm about a mean of 0. */
INLINE size_t norm_rows(bool rms, const struct matrix *m) {
    size_t columns = m->columns;
    float per_column = 1.0f / columns;
    for (size_t row = 0; row < m->rows; row++) {
        const float *x = m->x + row * columns;
        struct sums sums = sum_row(rms, x, columns);
        float mean = rms ? 0 : sums.sum * per_column;
        float variance = sums.squares * per_column - mean * mean, padded = variance + m->epsilon;
        /* While mean^2 <= variance, cancellation at most doubles the error of the sums. */
        bool accurate = rms ? FLOAT_TINY <= padded : mean * mean + FLOAT_TINY <= variance;
        if (!(accurate && padded <= FLOAT_VAST)) return row;
        float rstd = 1 / sqrtf(padded);

        if (m->mean) m->mean[row] = mean;
        if (m->variance) m->variance[row] = variance;
        if (m->rstd) m->rstd[row] = rstd;
        /* Four copies, so that no loop tests for the parameters. */
        const float *scale = m->scale, *bias = rms ? NULL : m->bias;
        float *y = m->y + row * columns;
        if (scale && bias) normalize_row(x, mean, rstd, scale, bias, y, columns);
        if (scale && !bias) normalize_row(x, mean, rstd, scale, NULL, y, columns);
        if (!scale && bias) normalize_row(x, mean, rstd, NULL, bias, y, columns);
        if (!scale && !bias) normalize_row(x, mean, rstd, NULL, NULL, y, columns);
    }
    return m->rows;
}

size_t armnorm_matrix_norm_row_scalar(const struct matrix *m) { return norm_rows(false, m); }
size_t armnorm_rms_norm_row_scalar(const struct matrix *m) { return norm_rows(true, m); }
