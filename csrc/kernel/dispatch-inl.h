/* The way to a microkernel: its variant for these flags and types, or else its general copy.
 *
 * Needs what variants-inl.h lists. A backend with variants in newer instructions also defines
 * HAS_NEWER(type), and find_newer_variant. */
#pragma once

#include "kernel/variants-inl.h"

/* The general copies test their flags and types as they go. */
#define GENERAL(microkernel)                                                                  \
    NOINLINE void general_##microkernel(unsigned flags, enum dtype x_type, enum dtype y_type, \
                                        const struct tile *tile, struct statistics s) {       \
        microkernel(flags, x_type, y_type, tile, s);                                          \
    }
GENERAL(sum_each_row)
GENERAL(apply_each_row)
GENERAL(sum_columns)
GENERAL(apply_columns)
GENERAL(map_elements)

#ifndef HAS_NEWER
#define HAS_NEWER(type) false
#define find_newer_variant find_variant
#endif

INLINE void dispatch(unsigned flags, enum dtype x_type, enum dtype y_type, const struct tile *tile,
                     struct statistics statistics) {
    enum dtype narrower = x_type == REAL ? y_type : x_type;
    variant *found = NULL;
    if (narrower != REAL && HAS_NEWER(narrower)) found = find_newer_variant(flags, x_type, y_type);
    if (found || (found = find_variant(flags, x_type, y_type))) return found(tile, statistics);
    (flags & ELEMENTWISE  ? general_map_elements
     : flags & IN_COLUMNS ? (flags & APPLIES ? general_apply_columns : general_sum_columns)
     : flags & APPLIES    ? general_apply_each_row
                          : general_sum_each_row)(flags, x_type, y_type, tile, statistics);
}

INLINE void run_sums(unsigned flags, const struct tile *tile, struct statistics statistics) {
    dispatch(flags, tile->x.type, tile->x.type, tile, statistics);
}

INLINE void run_apply(unsigned flags, const struct tile *tile, struct statistics statistics) {
    dispatch(flags, tile->x.type, tile->y.type, tile, statistics);
}

/* total = x + residual */
NOINLINE void run_add(const struct tile *tile) {
    unsigned flags = ELEMENTWISE | ADDS | (tile->residual.type == tile->total.type ? ALIKE : 0);
    dispatch(flags, tile->x.type, tile->total.type, tile, (struct statistics){0});
}

/* y = x, through the tile's epilogue */
NOINLINE void run_map(const struct tile *tile) {
    unsigned flags = ELEMENTWISE | ACTIVATION * tile->activation;
    if (tile->via_float32) flags |= VIA_FLOAT32;
    if (tile->gate.data) flags |= GATED | (tile->gate.type == tile->y.type ? ALIKE : 0);
    dispatch(flags, tile->x.type, tile->y.type, tile, (struct statistics){0});
}

/* Converts one of a tile's arrays to reals in a buffer, which it then stands for. */
NOINLINE void to_buffer(const struct tile *tile, struct array *array, real *buffer) {
    struct tile part; /* only what the microkernel reads is set */
    part.rows = tile->rows, part.length = tile->length, part.gate = (struct array){0};
    part.x = *array, part.y = *array = in_buffer(buffer, tile->length);
    if (element_size(part.x.type) <= sizeof(real))
        return dispatch(ELEMENTWISE, part.x.type, REAL, &part, (struct statistics){0});
    typedef double unaligned_double UNALIGNED; /* only a parameter is wider than a real */
    for (size_t row = 0; row < part.rows; row++)
        for (size_t i = 0; i < part.length; i++)
            *buffer++ = (real)((const unaligned_double *)row_at(&part.x, row))[i];
}
