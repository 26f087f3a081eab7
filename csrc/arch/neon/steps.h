/* Steps of 16 elements on AArch64, between memory and four registers of floats.
 *
 * A narrower type moves packed, in as few registers as hold it. Packing takes one or two steps side
 * by side, so that no instruction waits for the one before it. */
#pragma once

#include "arch/neon/primitives.h"

/* The pointer, which then moves on a row. Left to itself the compiler would keep a multiple of the
 * stride for each row, and run out of registers. */
#define NEXT_ROW(pointer, stride)          \
    ({                                     \
        __auto_type row_start = (pointer); \
        (pointer) += (stride);             \
        OPAQUE(pointer);                   \
        row_start;                         \
    })

/* One instruction moves a step, if its registers are consecutive. gcc would copy them to get that.
 */
#ifdef __clang__
enum { MOVES_WHOLE_STEPS = true };
#else
enum { MOVES_WHOLE_STEPS = false };
#endif

/* 16-bit elements go to v[0] and v[2]. */
INLINE void load_packed(enum dtype type, const char *from, vec v[4]) {
    size_t registers = element_size(type);
#ifdef __clang__
    if (type == FLOAT32) {
        uint8x16x4_t all = vld1q_u8_x4((const uint8_t *)from);
        UNROLL(k, 4) v[k] = (vec)all.val[k];
        return;
    }
    if (registers == 2) {
        uint8x16x2_t both = vld1q_u8_x2((const uint8_t *)from);
        UNROLL(k, 2) v[2 * k] = (vec)both.val[k];
        return;
    }
#endif
    UNROLL(k, registers) v[k * 4 / registers] = read_register(from + 16 * k);
}

INLINE vec widen_high(enum dtype type, uint16x8_t halves) {
    if (type == BFLOAT16) return (vec)vshll_high_n_u16(halves, 16);
    vec wide; /* clang may make two instructions of vcvt_high_f32_f16 */
    __asm__("fcvtl2 %0.4s, %1.8h" : "=w"(wide) : "w"(halves));
    return wide;
}

INLINE void unpack(enum dtype type, size_t count, vec v[]) {
    if (type == FLOAT32) return;
    UNROLL(k, count / 2) {
        uint16x8_t halves = (uint16x8_t)v[2 * k];
        v[2 * k] = IN_ORDER(widen(type, vget_low_u16(halves)));
        v[2 * k + 1] = IN_ORDER(widen_high(type, halves));
    }
}

INLINE vec packed_ones(enum dtype type) {
    return (vec)vdupq_n_u16(type == FLOAT16 ? 0x3c00 : 0x3f80);
}

/* sum + a * b in float, over half of their packed elements: float16's low or high ones, and
 * bfloat16's even or odd ones. */
#ifdef HAS_NEWER_INSTRUCTIONS
enum { NEWER_INSTRUCTIONS = true };

INLINE vec multiply_add_half(enum dtype type, size_t half, vec a, vec b, vec sum) {
#define WIDENING(instruction, shape) \
    __asm__ volatile(instruction " %0.4s, %1." shape ", %2." shape : "+w"(sum) : "w"(a), "w"(b))
    if (type == FLOAT16 && half == 0) WIDENING("fmlal", "4h");
    if (type == FLOAT16 && half == 1) WIDENING("fmlal2", "4h");
    if (type == BFLOAT16 && half == 0) WIDENING("bfmlalb", "8h");
    if (type == BFLOAT16 && half == 1) WIDENING("bfmlalt", "8h");
    return sum;
}
#else
enum { NEWER_INSTRUCTIONS = false };
#define multiply_add_half(type, half, a, b, sum) ((void)(type), (void)(a), (sum))
#endif

#define EACH_PAIR(k) UNROLL(k, count / 2)

/* A conversion that fills the low half of a register from one vector, and then its high half. */
#define NARROW_PAIRS(instruction, low, high, wide)                 \
    do {                                                           \
        vec packed[4];                                             \
        EACH_PAIR(k)                                               \
            __asm__ volatile(instruction " %0." low ", %1." wide   \
                             : "=w"(packed[k])                     \
                             : "w"(v[2 * k]));                     \
        EACH_PAIR(k)                                               \
            __asm__ volatile(instruction "2 %0." high ", %1." wide \
                             : "+w"(packed[k])                     \
                             : "w"(v[2 * k + 1]));                 \
        EACH_PAIR(k) v[k] = packed[k];                             \
    } while (0)

/* ARMv8.0 has no such conversion. The kept halves go up by one where the dropped ones are over
 * 0x8000, or equal to it with the kept ones odd. A NaN must not carry into the sign. */
INLINE void pack_bfloat16(size_t count, vec v[]) {
    uint16x8_t kept[4], dropped[4];
    EACH_PAIR(k) {
        kept[k] = IN_ORDER(vuzp2q_u16((uint16x8_t)v[2 * k], (uint16x8_t)v[2 * k + 1]));
        dropped[k] = IN_ORDER(vuzp1q_u16((uint16x8_t)v[2 * k], (uint16x8_t)v[2 * k + 1]));
    }
    EACH_PAIR(k) dropped[k] = IN_ORDER(dropped[k] | (kept[k] & 1));
    EACH_PAIR(k) kept[k] = IN_ORDER(vminq_u16(kept[k], vdupq_n_u16(0xfffe)));
    EACH_PAIR(k) dropped[k] = IN_ORDER(vcgtq_u16(dropped[k], vdupq_n_u16(0x8000)));
    EACH_PAIR(k) v[k] = IN_ORDER((vec)vqsubq_s16((int16x8_t)kept[k], (int16x8_t)dropped[k]));
}

/* Packs 4 or 8 vectors into the first registers of v. */
INLINE void pack(enum dtype type, size_t count, vec v[]) {
    if (type == FLOAT16) {
        NARROW_PAIRS("fcvtn", "4h", "8h", "4s");
    } else if (type == BFLOAT16) {
#ifdef HAS_NEWER_INSTRUCTIONS
        NARROW_PAIRS("bfcvtn", "4h", "8h", "4s");
#else
        pack_bfloat16(count, v);
#endif
    } else if (type != FLOAT32) {
        UNROLL(k, count) v[k] = IN_ORDER((vec)nearest_integers(v[k]));
        NARROW_PAIRS("sqxtn", "4h", "8h", "4s");
        count /= 2;
        if (type == INT8) NARROW_PAIRS("sqxtn", "8b", "16b", "8h");
        if (type == UINT8) NARROW_PAIRS("sqxtun", "8b", "16b", "8h");
    }
}

/* Stores one packed step. */
INLINE void store_packed(enum dtype type, char *to, const vec v[]) {
#ifdef __clang__
    if (type == FLOAT32) {
        uint8x16x4_t all = {
            {(uint8x16_t)v[0], (uint8x16_t)v[1], (uint8x16_t)v[2], (uint8x16_t)v[3]}};
        return vst1q_u8_x4((uint8_t *)to, all);
    }
    if (element_size(type) == 2)
        return vst1q_u8_x2((uint8_t *)to, ((uint8x16x2_t){{(uint8x16_t)v[0], (uint8x16_t)v[1]}}));
#else
    if (type == FLOAT32) { /* not volatile, so that gcc pairs them */
        UNROLL(k, 4) ((unaligned_vec *)to)[k] = v[k];
        return;
    }
#endif
    UNROLL(k, element_size(type)) write_register(to + 16 * k, v[k]);
}

#define HAS_WHOLE_STEPS

INLINE void load_whole_step(enum dtype type, const char *from, vec v[4]) {
    load_packed(type, from, v);
    unpack(type, 4, v);
}

INLINE void store_whole_step(enum dtype type, char *to, const vec v[4]) {
    vec packed[4] = {v[0], v[1], v[2], v[3]};
    pack(type, 4, packed);
    store_packed(type, to, packed);
}

#ifdef HAS_NEWER_INSTRUCTIONS
#define HAS_FLOAT16_ADD

/* float has over twice float16's digits, so adding there and rounding again gives the same sum. */
INLINE void add_float16_step(const char *x, const char *residual, char *total) {
    vec sum[4], addend[4];
    load_packed(FLOAT16, x, sum);
    load_packed(FLOAT16, residual, addend);
    UNROLL(k, 2)
        __asm__("fadd %0.8h, %1.8h, %2.8h" : "=w"(sum[k]) : "w"(sum[2 * k]), "w"(addend[2 * k]));
    store_packed(FLOAT16, total, sum);
}
#endif
