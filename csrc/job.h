/* What one call asks for. cffi reads this file too, so it holds plain declarations only. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum operation { LAYER_NORM, RMS_NORM, L2_NORM, L1_NORM };

enum element { FLOAT32, FLOAT16, BFLOAT16, FLOAT64 };

/* A row is the set of elements that are normalised together. */
enum layout {
    ROWS,    /* a row's elements are adjacent, and `stride` leads to the next row */
    COLUMNS, /* the rows are adjacent, and `stride` leads to their next elements */
    SPACED,  /* ROWS, but for x, whose elements are `spacing` apart and are gathered into y first */
};

/* The most adjacent elements that a COLUMNS kernel takes at once, and so the widest group. */
enum { STRIP_LANES = 1024 };

struct array {
    char *data; /* any alignment; NULL for an array that the call does not have */
    enum element type;
    ptrdiff_t stride, block_stride; /* in bytes */
};

struct job {
    enum operation operation;
    enum layout layout;
    size_t blocks, rows, length; /* blocks of rows of `length` elements */
    double eps;

    /* With a residual, total = x + residual is written and then normalised. ROWS only. */
    struct array x, y, residual, total;
    ptrdiff_t spacing; /* in bytes. y's elements must have the size of x's, and lie elsewhere */

    /* Contiguous. If `channels` is 0 they hold `length` values, which all rows share. Otherwise
     * each row of a block is a group of that many channels, with one value to a channel. In
     * COLUMNS, a group's channels are adjacent. */
    struct array weight, bias;
    size_t channels;

    /* One value to a row, in the compute type; each may be NULL. */
    char *mean;
    char *spread; /* the variance, or the Lp norm */
    char *inv_std;

    bool beyond_cache; /* set by armnorm_run: the whole job is too large for y to stay cached */
};
