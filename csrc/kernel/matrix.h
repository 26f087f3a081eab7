/* The fast path: layer norm and RMS norm of a contiguous, aligned float32 matrix. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "kernel/summation.h"

struct matrix {
    const float *x, *scale, *bias; /* scale and bias may be NULL; RMS norm has no bias here */
    float *y;                      /* may be x */
    float *mean, *variance, *rstd; /* one to a row; each may be NULL */
    size_t rows, columns;          /* more than 16 columns */
    float epsilon;
    bool beyond_cache; /* so that prefetching pays */
};

/* Returns how many leading rows it has done. It stops before a row whose plain sums are not
 * accurate, and may stop up to a batch of rows before that one. */
typedef size_t matrix_kernel(const struct matrix *);
