/* How every kernel sums a row. They keep to one order, so that a row has the same bits in each. */
#pragma once

#include <stddef.h>

/* A row is summed in blocks, since a lane's rounding error grows with the terms that it takes. With
 * 32, a worst-case row uses half of the error bound. With 128 it breaks the bound. */
enum { BLOCK_TERMS = 32, BLOCK_COLUMNS = 16 * BLOCK_TERMS };

/* Kahan's summation, of floats or of vectors. `compensation` keeps what rounding has taken from the
 * total, so that the error of a long row's total does not grow with its number of blocks. */
#define ADD_COMPENSATED(total, compensation, term)                                      \
    do {                                                                                \
        __typeof__(total) addend = (compensation) + (term), rounded = (total) + addend; \
        (compensation) = addend - (rounded - (total));                                  \
        (total) = rounded;                                                              \
    } while (0)

/* The columns of a row's next block, with so many left. The last block has at least 16. */
static inline size_t block_length(size_t left) {
    return left < BLOCK_COLUMNS + 16 ? left : BLOCK_COLUMNS;
}

/* A mean square between these two has lost nothing to underflow or overflow. */
#define FLOAT_TINY 0x1p-80f
#define FLOAT_VAST 0x1p120f
