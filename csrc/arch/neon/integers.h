/* NEON's loads of integers, in float and in double. They widen with zips, which run on all of a
 * core's vector pipes. Shifts and conversions run on only some. */
#pragma once

#include <arm_neon.h>

#include "kernel/real-inl.h"

#define HAS_INTEGER_LOADS

/* Reads no byte beyond `bytes`, which is a power of two. Returns how many registers they fill. */
INLINE size_t load_bytes(const char *from, size_t bytes, uint8x16_t v[]) {
    const uint8_t *first = (const uint8_t *)from;
    if (bytes == 2) v[0] = (uint8x16_t)vdupq_n_u16(*(const unaligned_half *)from);
    if (bytes == 4) v[0] = (uint8x16_t)vdupq_n_f32(*(const unaligned_float *)from);
    if (bytes == 8) v[0] = vcombine_u8(vld1_u8(first), vcreate_u8(0));
    UNROLL(k, bytes / 16) v[k] = vld1q_u8(first + 16 * k);
    return divide_up(bytes, 16);
}

/* Elements of `size` bytes from the first or second half of `low` and of `high`, in turns. */
INLINE uint8x16_t zip(size_t size, size_t half, uint8x16_t low, uint8x16_t high) {
    if (size == 1) return vzipq_u8(low, high).val[half];
    if (size == 2) return (uint8x16_t)vzipq_u16((uint16x8_t)low, (uint16x8_t)high).val[half];
    return (uint8x16_t)vzipq_u32((uint32x4_t)low, (uint32x4_t)high).val[half];
}

/* Doubles the size of `count` elements in place. Their upper halves come from `high`, or without
 * that from the elements themselves. */
INLINE void double_size(size_t size, size_t count, const uint8x16_t *high, uint8x16_t v[]) {
    size_t results = divide_up(2 * size * count, 16);
    UNROLL(i, results) {
        size_t k = results - 1 - i;
        v[k] = zip(size, k % 2, v[k / 2], high ? *high : v[k / 2]);
    }
}

/* The sizes from `size` up to, but without, that of a real. */
#define EACH_NARROWER(from, size) \
    UNROLLED for (size_t from = 1; from < sizeof(real); from *= 2) if (from >= (size))

/* The last zip puts UNIT_SPACED's upper half on top of each integer, which adds the two. A signed
 * integer has its top bit flipped first, which makes it unsigned by adding a bias. */
INLINE void load_integers(enum dtype type, const char *from, size_t vectors, vec v[]) {
    size_t size = element_size(type), count = vectors * LANES;
    uint8x16_t bits[8], zeros = vdupq_n_u8(0);
    size_t registers = load_bytes(from, count * size, bits);
#ifdef REAL_IS_DOUBLE
    uint8x16_t upper = (uint8x16_t)vdupq_n_u32(0x43300000);
    if (size == 8) {
        UNROLL(k, vectors)
            v[k] = type == INT64 ? vcvtq_f64_s64((int64x2_t)bits[k])
                                 : vcvtq_f64_u64((uint64x2_t)bits[k]);
        return;
    }
#else
    uint8x16_t upper = (uint8x16_t)vdupq_n_u16(0x4b00);
#endif
    uint32_t bias = is_signed(type) ? 1u << (8 * size - 1) : 0;
    uint32_t top_bits = bias * (size == 1 ? 0x01010101 : size == 2 ? 0x00010001 : 1);
    UNROLL(k, registers)
        bits[k] = type == BOOL ? vminq_u8(bits[k], vdupq_n_u8(1))
                               : bits[k] ^ (uint8x16_t)vdupq_n_u32(top_bits);
    EACH_NARROWER(narrow, size)
    double_size(narrow, count, 2 * narrow < sizeof(real) ? &zeros : &upper, bits);
    UNROLL(k, vectors) v[k] = (vec)bits[k] - (UNIT_SPACED + (real)bias);
}

INLINE void load_nonzero(size_t size, const char *from, size_t vectors, lane_mask nonzero[]) {
    size_t count = vectors * LANES;
    uint8x16_t bits[8];
    size_t registers = load_bytes(from, count * size, bits);
    if (size > sizeof(real)) { /* each element's two halves are merged */
        UNROLL(k, vectors) {
            uint32x4x2_t halves = vuzpq_u32((uint32x4_t)bits[2 * k], (uint32x4_t)bits[2 * k + 1]);
            nonzero[k] = (lane_mask)(halves.val[0] | halves.val[1]) != 0;
        }
        return;
    }
    UNROLL(k, registers)
        bits[k] = size == 1   ? vtstq_u8(bits[k], bits[k])
                  : size == 4 ? (uint8x16_t)vtstq_u32((uint32x4_t)bits[k], (uint32x4_t)bits[k])
                              : (uint8x16_t)((lane_mask)bits[k] != 0);
#ifdef __aarch64__ /* one table lookup takes the place of two or three zips */
    if (size == 1) {
        const uint8x16_t bytes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
        UNROLL(k, vectors)
            nonzero[k] = (lane_mask)vqtbl1q_u8(
                bits[0], bytes / (uint8_t)sizeof(real) + (uint8_t)(k * LANES));
        return;
    }
#endif
    EACH_NARROWER(narrow, size) double_size(narrow, count, NULL, bits);
    UNROLL(k, vectors) nonzero[k] = (lane_mask)bits[k];
}
