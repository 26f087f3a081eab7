/* 32-bit NEON takes subnormals for zero, and the scalar instructions beside it do not. That matters
 * only in a row whose elements are all tiny, so such a row goes to the scalar backend. An ordinary
 * row is told by its first element. */
#pragma once

#include "arch/backends.h"

/* Beside an element of this size, a subnormal is far below the error bound. */
#define ORDINARY 0x1p-40f

INLINE float element_of(const struct array *array, size_t line, size_t column) {
    return read_element(array->type, row_at(array, line) + column * element_size(array->type));
}

NOINLINE bool counts_at(const struct tile *tile, size_t line, size_t column) {
    const struct standardize *options = tile->standardize;
    size_t size = element_size(tile->where.type);
    const char *at = row_at(&tile->where, line) + column * size;
    char gathered[1 + MASK_SLACK];
    if (!tile->scattered) return is_nonzero(options->mask_size, at);
    options->gather(options->context, (uintptr_t)at - MASK_INDEX_BASE, 1, gathered);
    return *gathered;
}

/* Whether a row has elements that are not zero, but none of ordinary size. It takes either layout.
 */
INLINE bool is_tiny(const struct tile *tile, size_t row) {
    size_t group = tile->group, width = group ? group : tile->length;
    bool nonzero = false;
    for (size_t line = group ? 0 : row, left = tile->length; left; line++, left -= width)
        for (size_t column = row * group; column < row * group + width; column++) {
            float value = element_of(&tile->x, line, column);
            if (tile->residual.data) value += element_of(&tile->residual, line, column);
            uint32_t magnitude = bits_of(value) & INT32_MAX;
            if (!magnitude || value != value) continue;
            if (tile->where.data && !counts_at(tile, line, column)) continue;
            if (magnitude >= bits_of(ORDINARY)) return false;
            nonzero = true;
        }
    return nonzero;
}

/* How many rows from `first` on are tiny, or how many are not. */
NOINLINE size_t count_rows(const struct tile *tile, size_t first, bool tiny) {
    size_t row = first;
    if (is_integer(tile->x.type)) return tiny ? 0 : tile->rows - first;
    while (row < tile->rows && is_tiny(tile, row) == tiny) row++;
    return row - first;
}

typedef void row_kernel(const struct tile *);

NOINLINE void share_rows(const struct tile *tile, row_kernel *neon, row_kernel *scalar) {
    struct tile slice;
    for (size_t row = 0, tiny = false; row < tile->rows; row += slice.rows, tiny = !tiny) {
        slice_rows(&slice, tile, row, count_rows(tile, row, tiny));
        if (slice.rows) (tiny ? scalar : neon)(&slice);
    }
}

NOINLINE void rows_with_subnormals(const struct tile *tile) {
    share_rows(tile, KERNELS.rows, armnorm_scalar_f32.rows);
}

NOINLINE void columns_with_subnormals(const struct tile *tile, void *scratch) {
    bool ordinary = count_rows(tile, 0, false) == tile->rows;
    (ordinary ? KERNELS.columns : armnorm_scalar_f32.columns)(tile, scratch);
}

/* Without a gate, a map only converts. With one, its product is about to be normalised. */
NOINLINE void map_with_subnormals(const struct tile *tile) {
    if (!tile->gate.data) return KERNELS.map(tile);
    share_rows(tile, KERNELS.map, armnorm_scalar_f32.map);
}
