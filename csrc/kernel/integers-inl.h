/* Integers: the elements of x, which are converted to reals, and those of a mask.
 *
 * With HAS_INTEGER_LOADS, a backend supplies its own versions of the two loads below. */
#pragma once

enum { INTEGER_VECTORS = 2 * STEP_VECTORS }; /* at a time, as each goes through several steps */

#ifndef HAS_INTEGER_LOADS
/* `vectors` is a power of two, up to INTEGER_VECTORS. */
NOINLINE void load_integers(enum dtype type, const char *from, size_t vectors, vec v[]) {
    real lanes[INTEGER_VECTORS * LANES];
    for (size_t i = 0; i < vectors * LANES; i++)
        lanes[i] = read_integer(type, from + i * element_size(type));
    memcpy(v, lanes, vectors * sizeof *v);
}

/* Sets the lanes whose integer of `size` bytes is not 0. `vectors` is STEP_VECTORS or 1. */
NOINLINE void load_nonzero(size_t size, const char *from, size_t vectors, lane_mask nonzero[]) {
    real_bits lanes[STEP];
    for (size_t i = 0; i < vectors * LANES; i++, from += size)
        lanes[i] = -(real_bits)(size == 1 ? *from != 0
                                          : is_nonzero(4, from) || is_nonzero(4, from + size - 4));
    memcpy(nonzero, lanes, vectors * sizeof *nonzero);
}
#endif

INLINE void convert_integers_as(enum dtype type, const struct tile *tile) {
    struct array x = tile->x, y = tile->y;
    size_t rows = tile->rows, length = tile->length, size = element_size(type);
    if (is_dense(&x, length) && is_dense(&y, length)) length *= rows, rows = 1;
    for (size_t row = 0; row < rows; row++) {
        const char *from = row_at(&x, row);
        char *to = row_at(&y, row);
        vec v[INTEGER_VECTORS];
        for (size_t left = length / (2 * STEP); left; left--) {
            load_integers(type, from, INTEGER_VECTORS, v), from += 2 * STEP * size;
            UNROLL(half, 2) {
                store(REAL, to, 0, STEP, v + half * STEP_VECTORS), to += STEP * sizeof(real);
                OPAQUE(to);
            }
        }
        for (size_t left = length % (2 * STEP) / LANES; left; left--) {
            load_integers(type, from, 1, v), from += LANES * size;
            store(REAL, to, 0, LANES, v), to += LANES * sizeof(real);
        }
        for (size_t left = length % LANES; left; left--, from += size, to += sizeof(real))
            write_element(REAL, to, read_integer(type, from));
    }
}

/* From x to a y of reals. Only the kernels in double take integers of over 16 bits. */
NOINLINE void convert_integers(const struct tile *tile) {
    assert(tile->y.type == REAL && (REAL == FLOAT64 || element_size(tile->x.type) <= 2));
#define IF_INTEGERS(constant)                                                         \
    if (tile->x.type == constant && (REAL == FLOAT64 || element_size(constant) <= 2)) \
    return convert_integers_as(constant, tile)
    IF_INTEGERS(INT8);
    IF_INTEGERS(UINT8);
    IF_INTEGERS(INT16);
    IF_INTEGERS(UINT16);
    IF_INTEGERS(INT32);
    IF_INTEGERS(UINT32);
    IF_INTEGERS(INT64);
    IF_INTEGERS(UINT64);
    IF_INTEGERS(BOOL);
}
