/* Loads and stores of a step, which is four vectors of adjacent elements of any type.
 *
 * Needs an instruction set's primitives:
 *
 *     vec                       a vector of reals, with + - and *
 *     splat(value)              first_lane(v)             sum_lanes(v)
 *     multiply_add(a, b, c)     absolute(v)               square_roots(row_vec)
 *     max_magnitude(a, b)             of magnitudes; NaN wins
 *     positive_part(v)          max(v, 0), or NaN
 *     CONVERTS(type)            whether the next two know the type: a constant expression
 *     load_vec(type, from)      store_vec(type, to, v)
 *
 * and, if it defines HAS_WHOLE_STEPS, load_whole_step(type, from, v) and store_whole_step(type, to,
 * v).
 */
#pragma once

#include "kernel/real-inl.h"

enum {
    LANES = sizeof(vec) / sizeof(real),
    STEP_VECTORS = 4, /* enough to cover the latency of a multiply-add */
    STEP = STEP_VECTORS * LANES,
    BLOCK = BLOCK_TERMS * STEP,
};

/* A step's `width` is STEP, LANES or 1, and always a constant. The narrower two use only the first
 * vector, and a single element fills all its lanes. */
typedef vec step[STEP_VECTORS];
#define EACH_VECTOR(k) UNROLL(k, (width + LANES - 1) / LANES)

/* Covers `length` columns with body(column, width, ...), in the widest steps that fit. */
#define IN_VECTORS(length, body, ...)                                 \
    size_t column = 0;                                                \
    for (size_t left = (length) / STEP; left; left--, column += STEP) \
        body(column, STEP, __VA_ARGS__);                              \
    for (; (length) - column >= LANES; column += LANES) body(column, LANES, __VA_ARGS__)

/* The same for a length that need not be whole vectors. */
#define IN_STEPS(length, body, ...)                                       \
    do {                                                                  \
        IN_VECTORS(length, body, __VA_ARGS__);                            \
        for (; column < (length); column++) body(column, 1, __VA_ARGS__); \
    } while (0)

/* The types that get microkernels of their own. The others share one that tests the type. */
#define IS_SPECIALISED(type) ((type) == REAL || (REAL == FLOAT32 && CONVERTS(type)))

NOINLINE void read_elements(enum dtype type, const char *from, real *to, size_t count) {
    if (type == BFLOAT16) /* so cheap that testing the type would be most of the work */
        for (size_t i = 0; i < count; i++) to[i] = read_element(BFLOAT16, from + i * 2);
    else
        for (size_t i = 0; i < count; i++)
            to[i] = read_element(type, from + i * element_size(type));
}

NOINLINE void write_elements(enum dtype type, char *to, const real *from, size_t count) {
    if (type == BFLOAT16)
        for (size_t i = 0; i < count; i++) write_element(BFLOAT16, to + i * 2, from[i]);
    else
        for (size_t i = 0; i < count; i++)
            write_element(type, to + i * element_size(type), from[i]);
}

INLINE void load_vectors(enum dtype type, const char *from, size_t width, step v) {
#ifdef HAS_WHOLE_STEPS
    if (width == STEP) return load_whole_step(type, from, v);
#endif
    EACH_VECTOR(k) v[k] = load_vec(type, from + k * LANES * element_size(type));
}

INLINE void store_vectors(enum dtype type, char *to, size_t width, const step v) {
#ifdef HAS_WHOLE_STEPS
    if (width == STEP) return store_whole_step(type, to, v);
#endif
    EACH_VECTOR(k) store_vec(type, to + k * LANES * element_size(type), v[k]);
}

/* In these two, a type that is not a constant is tested once for the whole step. An instruction set
 * that converts float16 converts every type. */
#define IF_CONVERTS(constant, move, ...) \
    if (type == constant && CONVERTS(constant)) return move(constant, __VA_ARGS__)

INLINE void load(enum dtype type, const void *row, size_t column, size_t width, step v) {
    const char *from = (const char *)row + column * element_size(type);
    if (width == 1) {
        v[0] = splat(read_element(type, from));
        return;
    }
    IF_CONVERTS(REAL, load_vectors, from, width, v);
    IF_CONVERTS(FLOAT32, load_vectors, from, width, v);
    IF_CONVERTS(FLOAT16, load_vectors, from, width, v);
    IF_CONVERTS(BFLOAT16, load_vectors, from, width, v);
    if (CONVERTS(FLOAT16)) __builtin_unreachable();
    real reals[STEP];
    read_elements(type, from, reals, width);
    load_vectors(REAL, (const char *)reals, width, v);
}

INLINE void store(enum dtype type, void *row, size_t column, size_t width, const step v) {
    char *to = (char *)row + column * element_size(type);
    if (width == 1) return write_element(type, to, first_lane(v[0]));
    IF_CONVERTS(REAL, store_vectors, to, width, v);
    IF_CONVERTS(FLOAT32, store_vectors, to, width, v);
    IF_CONVERTS(FLOAT16, store_vectors, to, width, v);
    IF_CONVERTS(BFLOAT16, store_vectors, to, width, v);
    IF_CONVERTS(INT8, store_vectors, to, width, v);
    IF_CONVERTS(UINT8, store_vectors, to, width, v);
    if (CONVERTS(FLOAT16)) __builtin_unreachable();
    real reals[STEP];
    store_vectors(REAL, (char *)reals, width, v);
    write_elements(type, to, reals, width);
}

INLINE void fill(step v, real value) {
    UNROLL(k, STEP_VECTORS) v[k] = splat(value);
}

/* A row that is not whole vectors is summed with one more, which ends where the row does.
 * This is 1 in its last `fresh` lanes, and 0 in those that were counted already. */
INLINE vec last_lanes(size_t fresh) {
    static const real zeros_then_ones[2 * LANES] = {[LANES... 2 * LANES - 1] = 1};
    return load_vec(REAL, (const char *)(zeros_then_ones + fresh));
}
