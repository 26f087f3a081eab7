/* Calls an entry point between the cycle model's two markers, with no Python in between. */
#include <unistd.h>

#include "armnorm.h"

enum { BEGIN = 0x7ACE01, END = 0x7ACE02 };

ARMNORM_API void marked_layer_norm(__typeof__(armnorm_matrix_norm_row) *kernel, const float *x,
                                   const float *scale, const float *bias, float *y, float *mean,
                                   float *variance, size_t rows, size_t columns) {
    close(BEGIN);
    kernel(x, scale, bias, y, mean, variance, 1e-5f, rows, columns);
    close(END);
}

ARMNORM_API void marked_rms_norm(__typeof__(armnorm_rms_norm_row) *kernel, const float *x,
                                 const float *scale, float *y, size_t rows, size_t columns) {
    close(BEGIN);
    kernel(x, scale, y, 1e-5f, rows, columns);
    close(END);
}
