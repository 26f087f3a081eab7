/* Loads and stores of a step, which is four vectors of adjacent elements of any type.
 *
 * The general kernels need these primitives of an instruction set:
 *
 *     multiply_add(a, b, c)     absolute(v)     square_roots(v)     sum_lanes(v)
 *     max_magnitude(a, b)       of magnitudes; NaN wins
 *     min_magnitude(a, b)       of magnitudes; either if a is NaN
 *     FUSES                     whether multiply_add rounds only once
 *     positive_part(v)          max(v, 0), or NaN
 *     CONVERTS(type)            whether the next two know the type: a constant expression
 *     load_vec(type, from)      store_vec(type, to, v)
 *
 * With HAS_PACKED_STEPS, a step moves in its own type, and is converted apart from that:
 *
 *     load_step(type, from, v)    unpack(type, vectors, v)
 *     store_step(type, to, v)     pack(type, vectors, v) */
#pragma once

#include "kernel/real-inl.h"

enum {
    STEP_VECTORS = 4, /* enough to cover the latency of a multiply-add */
    STEP = STEP_VECTORS * LANES,
    BLOCK = BLOCK_TERMS * STEP,
};

/* A step's `width` is STEP, LANES or 1, and always a constant. The narrower two use only the first
 * vector, and a single element fills all its lanes. */
typedef vec step[STEP_VECTORS];
#define EACH_VECTOR(k) UNROLL(k, divide_up(width, LANES))

/* Covers `length` columns with body(column, width, ...), in the widest steps that fit. */
#define IN_STEPS(length, body, ...)                                                           \
    do {                                                                                      \
        size_t column = 0;                                                                    \
        for (size_t left = (length) / STEP; left; left--, column += STEP)                     \
            body(column, STEP, __VA_ARGS__);                                                  \
        for (; (length) - column >= LANES; column += LANES) body(column, LANES, __VA_ARGS__); \
        for (; column < (length); column++) body(column, 1, __VA_ARGS__);                     \
    } while (0)

#ifndef HAS_PACKED_STEPS
#define unpack(type, vectors, v) (void)(type)
#define pack(type, vectors, v) (void)(type)
#endif

/* The types that get microkernels of their own. The others share one that tests the type. */
#define IS_SPECIALISED(type) CONVERTS(type)

NOINLINE void read_elements(enum dtype type, const char *from, real *to, size_t count) {
    if (type == BFLOAT16) /* so cheap that testing the type would be most of the work */
        for (size_t i = 0; i < count; i++) to[i] = read_element(BFLOAT16, from + i * 2);
    else
        for (size_t i = 0; i < count; i++)
            to[i] = read_element(type, from + i * element_size(type));
}

/* As to_byte, for a vector. */
INLINE void write_bytes(real lowest, real highest, char *to, vec v) {
    typedef float floats __attribute__((vector_size(LANES * sizeof(float))));
    v = choose(v < lowest, splat(lowest),
               choose(v > highest, splat(highest), (vec)((lane_mask)v & (v == v))));
    floats rounded = __builtin_convertvector(v, floats) + 0x1.8p23f;
    UNROLL(lane, LANES) to[lane] = (char)bits_of(rounded[lane]);
}

/* As round_to_odd, for values in float's normal range. All the others become 0 or Inf in float16.
 */
INLINE void write_float16s(char *to, vec v) {
    typedef float floats __attribute__((vector_size(LANES * sizeof(float))));
    const real_bits dropped = REAL == FLOAT64 ? (1 << 29) - 1 : 0;
    lane_mask bits = (lane_mask)v;
    floats odd =
        __builtin_convertvector((vec)((bits | ((bits & dropped) + dropped)) & ~dropped), floats);
    UNROLL(lane, LANES) ((unaligned_half *)to)[lane] = to_float16(odd[lane]);
}

/* `count` is whole vectors. */
NOINLINE void write_elements(enum dtype type, char *to, const real *from, size_t count) {
    if (type == INT8 || type == UINT8)
        for (size_t i = 0; i < count; i += LANES)
            write_bytes(type == INT8 ? INT8_MIN : 0, type == INT8 ? INT8_MAX : UINT8_MAX, to + i,
                        load_vec(REAL, (const char *)(from + i)));
    else if (type == FLOAT16)
        for (size_t i = 0; i < count; i += LANES)
            write_float16s(to + i * 2, load_vec(REAL, (const char *)(from + i)));
    else if (type == BFLOAT16)
        for (size_t i = 0; i < count; i++) write_element(BFLOAT16, to + i * 2, from[i]);
    else
        for (size_t i = 0; i < count; i++) write_element(FLOAT32, to + i * 4, from[i]);
}

INLINE void load_vectors(enum dtype type, const char *from, size_t width, vec v[]) {
    EACH_VECTOR(k) v[k] = load_vec(type, from + k * LANES * element_size(type));
}

INLINE void store_vectors(enum dtype type, char *to, size_t width, const vec v[]) {
    EACH_VECTOR(k) store_vec(type, to + k * LANES * element_size(type), v[k]);
}

/* In these two, a type that is not a constant is tested once for the whole step. An instruction set
 * that converts float16 converts every type. */
#define IF_CONVERTS(constant, move, ...) \
    if (type == constant && CONVERTS(constant)) return move(constant, __VA_ARGS__)

/* Integers of over 16 bits are computed in double even for a y of floats. That y has no room for
 * them once converted, so some microkernels load the two common types as they are. */
#if defined(REAL_IS_DOUBLE) && defined(HAS_INTEGER_LOADS)
#define LOADS_INTEGERS(type) ((type) == INT32 || (type) == INT64)
INLINE void load_wide_integers(enum dtype type, const char *from, size_t width, vec v[]) {
    if (width == 1) return (void)(v[0] = splat(read_integer(type, from)));
    load_integers(type, from, width / LANES, v);
}
#else
#define LOADS_INTEGERS(type) false
#define load_wide_integers(type, from, width, v) (void)0
#endif

INLINE void load_packed(enum dtype type, const char *from, size_t width, vec v[]) {
#ifdef HAS_PACKED_STEPS
    if (width == STEP) return load_step(type, from, v);
#endif
    if (width == 1) return (void)(v[0] = splat(read_element(type, from)));
    IF_CONVERTS(REAL, load_vectors, from, width, v);
    IF_CONVERTS(FLOAT32, load_vectors, from, width, v);
    IF_CONVERTS(FLOAT16, load_vectors, from, width, v);
    IF_CONVERTS(BFLOAT16, load_vectors, from, width, v);
    if (CONVERTS(FLOAT16)) __builtin_unreachable();
    real reals[STEP];
    read_elements(type, from, reals, width);
    load_vectors(REAL, (const char *)reals, width, v);
}

INLINE void store_packed(enum dtype type, char *to, size_t width, const vec v[]) {
#ifdef HAS_PACKED_STEPS
    if (width == STEP) return store_step(type, to, v);
#endif
    if (width == 1) return write_element(type, to, v[0][0]);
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

INLINE void load(enum dtype type, const void *row, size_t column, size_t width, vec v[]) {
    load_packed(type, (const char *)row + column * element_size(type), width, v);
    if (width == STEP) unpack(type, STEP_VECTORS, v);
}

/* v is left packed. */
INLINE void store(enum dtype type, void *row, size_t column, size_t width, vec v[]) {
    if (width == STEP) pack(type, STEP_VECTORS, v);
    store_packed(type, (char *)row + column * element_size(type), width, v);
}

/* A row that is not whole vectors is summed with one more, which ends where the row does.
 * This is 1 in its last `fresh` lanes, and 0 in those that were counted already. */
INLINE vec last_lanes(size_t fresh) {
    static const real zeros_then_ones[2 * LANES] = {[LANES... 2 * LANES - 1] = 1};
    return load_vec(REAL, (const char *)(zeros_then_ones + fresh));
}

INLINE bool all_lanes(lane_mask lanes) {
    uint64_t words[sizeof lanes / 8], all = UINT64_MAX;
    memcpy(words, &lanes, sizeof words);
    UNROLL(i, sizeof lanes / 8) all &= words[i];
    return all == UINT64_MAX;
}
