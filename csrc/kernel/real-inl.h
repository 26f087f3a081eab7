/* The compute type, `real`, a vector of it, and one element of any type at any address.
 *
 * A backend may first define REAL_IS_DOUBLE; VECTOR_BYTES; LEAN as true, to be smaller at some cost
 * in speed; and FROM_FLOAT16 and TO_FLOAT16, if it has instructions for those. */
#pragma once

#include <assert.h>
#include <string.h>

#include "kernel/summation.h"
#include "kernel/tile.h"

#ifndef LEAN
#define LEAN false
#endif
#ifndef VECTOR_BYTES
#define VECTOR_BYTES 16
#endif

/* A mean square between TINY and VAST has lost nothing to underflow or overflow.
 * MAX_PRESCALE is the largest power of two whose reciprocal is normal too.
 * From UNIT_SPACED to twice that, the reals are the integers, and their low bits count them. */
#ifdef REAL_IS_DOUBLE
typedef double real;
typedef int64_t real_bits;
#define REAL FLOAT64
#define TINY 0x1p-900
#define VAST 0x1p900
#define MAX_PRESCALE 0x1p1022
#define UNIT_SPACED 0x1p52
#else
typedef float real;
typedef int32_t real_bits;
#define REAL FLOAT32
#define TINY FLOAT_TINY
#define VAST FLOAT_VAST
#define MAX_PRESCALE 0x1p126f
#define UNIT_SPACED 0x1p23f
#endif

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef vec unaligned_vec UNALIGNED;
typedef real_bits lane_mask __attribute__((vector_size(VECTOR_BYTES)));
enum { LANES = VECTOR_BYTES / sizeof(real) };

INLINE vec splat(real value) { return value - (vec){0}; }
INLINE vec choose(lane_mask first, vec a, vec b) {
    return (vec)((first & (lane_mask)a) | (~first & (lane_mask)b));
}

/* For an instruction set with no vector square root. Left as a loop, it would go through memory. */
INLINE vec square_roots_lane_by_lane(vec v) {
    UNROLL(lane, LANES) v[lane] = (real)__builtin_sqrt(v[lane]);
    return v;
}

/* Rows of reals, one after the other in a buffer. */
INLINE struct array in_buffer(real *buffer, size_t length) {
    return (struct array){(char *)buffer, REAL, (ptrdiff_t)(length * sizeof(real))};
}

/* ---- Elements ---- */

typedef uint16_t unaligned_half UNALIGNED;
typedef float unaligned_float UNALIGNED;
typedef real unaligned_real UNALIGNED;

#define BIT_CAST(to, from, value) \
    ((union {                     \
         from given;              \
         to wanted;               \
     }){.given = (value)}         \
         .wanted)

INLINE uint32_t bits_of(float value) { return BIT_CAST(uint32_t, float, value); }
INLINE float float_of(uint32_t bits) { return BIT_CAST(float, uint32_t, bits); }

#ifdef FROM_FLOAT16
INLINE float from_float16(uint16_t half) { return FROM_FLOAT16(half); }
INLINE uint16_t to_float16(float value) { return TO_FLOAT16(value); }
#else
enum { FLOAT16_REBIAS = (127 - 15) << 23 };

/* Out of line: copied into every microkernel, these two would be a third of the library. */
NOINLINE float from_float16(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7fff;
    if (magnitude < 0x0400) return float_of(sign | bits_of((float)magnitude * 0x1p-24f));
    uint32_t exponent = magnitude < 0x7c00 ? FLOAT16_REBIAS : 2 * FLOAT16_REBIAS; /* Inf, NaN */
    return float_of(sign | ((magnitude << 13) + exponent));
}

NOINLINE uint16_t to_float16(float value) {
    uint32_t sign = bits_of(value) >> 16 & 0x8000, magnitude = bits_of(value) & 0x7fffffff;
    if (value != value) return sign | 0x7e00;
    if (magnitude >= bits_of(65520.0f)) return sign | 0x7c00;
    /* Floats just above 0.5 are spaced as float16's subnormals are, so the addition rounds. */
    if (magnitude < bits_of(0x1p-14f))
        return sign | (bits_of(float_of(magnitude) + 0.5f) - bits_of(0.5f));
    return sign | (magnitude - FLOAT16_REBIAS + 0xfff + (magnitude >> 13 & 1)) >> 13;
}
#endif

INLINE float from_bfloat16(uint16_t half) { return float_of((uint32_t)half << 16); }

INLINE uint16_t to_bfloat16(float value) {
    uint32_t bits = bits_of(value);
    return (value != value ? bits | 1 << 22 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/* Rounding to odd on the way to a 16-bit type makes the two roundings act as one. */
INLINE float round_to_odd(real value) {
    float nearest = (float)value;
    if (REAL == FLOAT32 || nearest == value) return nearest;
    return float_of((bits_of(nearest) - (__builtin_fabs(nearest) > __builtin_fabs(value))) | 1);
}

/* Floats just above 1.5 * 2^23 are the integers, so the addition rounds. */
INLINE char to_byte(float value, float lowest, float highest) {
    value = value != value ? 0 : value < lowest ? lowest : value > highest ? highest : value;
    return (char)bits_of(value + 0x1.8p23f);
}

INLINE real read_integer(enum dtype type, const char *from) {
#define READ(integer) \
    (real)((const struct __attribute__((packed, may_alias)) { integer value; } *)from)->value
    switch (type) {
    case INT8: return READ(int8_t);
    case UINT8: return READ(uint8_t);
    case INT16: return READ(int16_t);
    case UINT16: return READ(uint16_t);
    case INT32: return READ(int32_t);
    case UINT32: return READ(uint32_t);
    case INT64: return READ(int64_t);
    case UINT64: return READ(uint64_t);
    default: return *from != 0;
    }
}

INLINE real read_element(enum dtype type, const char *from) {
    if (type == REAL) return *(const unaligned_real *)from;
    if (type == FLOAT32) return *(const unaligned_float *)from;
    uint16_t half = *(const unaligned_half *)from;
    return type == FLOAT16 ? from_float16(half) : from_bfloat16(half);
}

INLINE void write_element(enum dtype type, char *to, real value) {
    if (type == REAL)
        *(unaligned_real *)to = value;
    else if (type == FLOAT32)
        *(unaligned_float *)to = (float)value;
    else if (type == INT8)
        *to = to_byte((float)value, INT8_MIN, INT8_MAX);
    else if (type == UINT8)
        *to = to_byte((float)value, 0, UINT8_MAX);
    else if (type == FLOAT16)
        *(unaligned_half *)to = to_float16(round_to_odd(value));
    else
        *(unaligned_half *)to = to_bfloat16(round_to_odd(value));
}
