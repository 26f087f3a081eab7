/* Layer norm and RMS norm of a contiguous float32 matrix, in plain C: the fallback for any CPU, and
 * the specification of the NEON kernels of the same names. */
#include <math.h>

#include "kernel/matrix.h"

/* `omp simd` only says that y may be x itself, but overlaps nothing otherwise. It starts no thread,
 * and a CPU without vectors may ignore it. */
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"
#endif

struct sums {
    float sum, squares;
};

/* Sixteen partial sums keep the rounding errors small, and are independent for a compiler to
 * vectorise. They are folded into four, which take the tail. The general kernel has this order. */
static inline struct sums sum_block(const float *x, size_t columns, bool with_sum) {
    float sum[16] = {0}, squares[16] = {0};
    size_t i = 0;
    for (; columns - i >= 16; i += 16)
        for (size_t k = 0; k < 16; k++) {
            if (with_sum) sum[k] += x[i + k];
            squares[k] += x[i + k] * x[i + k];
        }
    for (size_t k = 0; k < 4; k++) {
        sum[k] = (sum[k] + sum[k + 4]) + (sum[k + 8] + sum[k + 12]);
        squares[k] = (squares[k] + squares[k + 4]) + (squares[k + 8] + squares[k + 12]);
    }
    for (; i < columns; i++) {
        size_t k = i < columns / 4 * 4 ? i % 4 : 4 - (columns - i);
        sum[k] += x[i];
        squares[k] += x[i] * x[i];
    }
    return (struct sums){(sum[0] + sum[1]) + (sum[2] + sum[3]),
                         (squares[0] + squares[1]) + (squares[2] + squares[3])};
}

/* Kahan's summation: `lost` keeps what rounding has taken from the total. */
static inline void add_compensated(float *total, float *lost, float term) {
    float addend = term + *lost, rounded = *total + addend;
    *lost = addend - (rounded - *total);
    *total = rounded;
}

static inline struct sums sum_row(const float *x, size_t columns, bool with_sum) {
    struct sums total = {0}, lost = {0};
    for (size_t i = 0; i < columns; i += BLOCK_COLUMNS) {
        size_t count = columns - i < BLOCK_COLUMNS ? columns - i : BLOCK_COLUMNS;
        struct sums block = sum_block(x + i, count, with_sum);
        add_compensated(&total.sum, &lost.sum, block.sum);
        add_compensated(&total.squares, &lost.squares, block.squares);
    }
    return total;
}

/* Adding -0 and multiplying by 1 change no bit, so they stand for a missing parameter. */
static inline void normalize_row(const float *x, float mean, float rstd, const float *scale,
                                 const float *bias, float *y, size_t columns) {
#pragma omp simd
    for (size_t i = 0; i < columns; i++)
        y[i] = (x[i] - mean) * rstd * (scale ? scale[i] : 1) + (bias ? bias[i] : -0.0f);
}

size_t armnorm_matrix_norm_row_scalar(const struct matrix *m) {
    float per_column = 1.0f / m->columns;
    for (size_t row = 0; row < m->rows; row++) {
        const float *x = m->x + row * m->columns;
        struct sums sums = sum_row(x, m->columns, true);
        float mean = sums.sum * per_column;
        float variance = sums.squares * per_column - mean * mean;
        /* While mean^2 <= variance, cancellation at most doubles the error of the sums. */
        if (!(mean * mean + FLOAT_TINY <= variance && variance + m->epsilon <= FLOAT_VAST))
            return row;
        float rstd = 1 / sqrtf(variance + m->epsilon);

        if (m->mean) m->mean[row] = mean;
        if (m->variance) m->variance[row] = variance;
        if (m->rstd) m->rstd[row] = rstd;
        normalize_row(x, mean, rstd, m->scale, m->bias, m->y + row * m->columns, m->columns);
    }
    return m->rows;
}

size_t armnorm_rms_norm_row_scalar(const struct matrix *m) {
    float per_column = 1.0f / m->columns;
    for (size_t row = 0; row < m->rows; row++) {
        const float *x = m->x + row * m->columns;
        float padded = sum_row(x, m->columns, false).squares * per_column + m->epsilon;
        if (!(padded >= FLOAT_TINY && padded <= FLOAT_VAST)) return row;
        float rstd = 1 / sqrtf(padded);

        if (m->rstd) m->rstd[row] = rstd;
        normalize_row(x, 0, rstd, m->scale, NULL, m->y + row * m->columns, m->columns);
    }
    return m->rows;
}
