/* Layer norm and RMS norm of a contiguous float32 matrix, in plain C: the fallback for any CPU, and
 * the specification of the NEON kernels of the same names. Their last bits differ, chiefly because
 * NEON fuses its multiply-adds.
 *
 * Each kernel returns at the first row whose sums are not accurate, and the scalar backend's
 * general kernel takes over. That adds in the same order, so a row has the same bits in either. */
#include <math.h>

#include "arch/backends.h"
#include "kernel/matrix.h"

/* ---- The sums ---- */

static inline float term(float x, bool squared) { return squared ? x * x : x; }

/* Sixteen partial sums keep the rounding errors small. They are folded into four, which take the
 * columns that are left. The row's last column goes to the last of those. */
static inline float sum_block(const float *x, size_t length, bool squared) {
    float sixteen[16] = {0}, four[4];
    size_t i = 0;
    for (; i + 16 <= length; i += 16)
        for (size_t k = 0; k < 16; k++) sixteen[k] += term(x[i + k], squared);
    for (size_t k = 0; k < 4; k++)
        four[k] = (sixteen[k] + sixteen[k + 4]) + (sixteen[k + 8] + sixteen[k + 12]);
    for (; i + 4 <= length; i += 4)
        for (size_t k = 0; k < 4; k++) four[k] += term(x[i + k], squared);
    for (; i < length; i++) four[4 - (length - i)] += term(x[i], squared);
    return (four[0] + four[1]) + (four[2] + four[3]);
}

/* The mean of x, or of x^2. */
static inline float mean_of(const float *x, size_t columns, bool squared) {
    size_t length = block_length(columns);
    float total = sum_block(x, length, squared), compensation = 0;
    for (size_t i = length; i < columns; i += length) {
        length = block_length(columns - i);
        ADD_COMPENSATED(total, compensation, sum_block(x + i, length, squared));
    }
    return total * (1.0f / columns);
}

/* ---- The norms ---- */

size_t armnorm_matrix_norm_row_scalar(const struct matrix *m) {
    size_t columns = m->columns;
    const float *scale = m->scale, *bias = m->bias;
    for (size_t row = 0; row < m->rows; row++) {
        const float *x = m->x + row * columns;
        float *y = m->y + row * columns;

        float mean = mean_of(x, columns, false);
        float variance = mean_of(x, columns, true) - mean * mean;
        /* While mean^2 <= variance, cancellation at most doubles the error of the sums. NaN fails
         * the test. */
        if (!(mean * mean + FLOAT_TINY <= variance && variance + m->epsilon <= FLOAT_VAST))
            return row;
        float rstd = 1 / sqrtf(variance + m->epsilon);
        if (m->mean) m->mean[row] = mean;
        if (m->variance) m->variance[row] = variance;
        if (m->rstd) m->rstd[row] = rstd;

        for (size_t i = 0; i < columns; i++) {
            float z = (x[i] - mean) * rstd;
            if (scale) z *= scale[i];
            if (bias) z += bias[i];
            y[i] = z;
        }
    }
    return m->rows;
}

size_t armnorm_rms_norm_row_scalar(const struct matrix *m) {
    size_t columns = m->columns;
    const float *scale = m->scale;
    for (size_t row = 0; row < m->rows; row++) {
        const float *x = m->x + row * columns;
        float *y = m->y + row * columns;

        float plus_epsilon = mean_of(x, columns, true) + m->epsilon;
        if (!(FLOAT_TINY <= plus_epsilon && plus_epsilon <= FLOAT_VAST)) return row;
        float rstd = 1 / sqrtf(plus_epsilon);
        if (m->rstd) m->rstd[row] = rstd;

        for (size_t i = 0; i < columns; i++) y[i] = scale ? x[i] * rstd * scale[i] : x[i] * rstd;
    }
    return m->rows;
}
