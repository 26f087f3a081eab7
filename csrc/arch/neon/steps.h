/* Steps of 16 elements on AArch64, between memory and four registers of floats.
 *
 * A narrower type moves packed: 16-bit elements in v[0] and v[2], and bytes in v[0]. Packing takes
 * one or two steps side by side, so that no instruction waits for the one before it. */
#pragma once

#include "arch/neon/primitives.h"

#define HAS_PACKED_STEPS

/* One instruction moves a step, if its registers are consecutive. gcc would copy them to get that.
 */
#ifdef __clang__
enum { POST_INDEXES = true };

INLINE void load_step(enum dtype type, const char *from, vec v[]) {
    if (type == FLOAT32) {
        uint8x16x4_t all = vld1q_u8_x4((const uint8_t *)from);
        UNROLL(k, 4) v[k] = (vec)all.val[k];
    } else {
        uint8x16x2_t both = vld1q_u8_x2((const uint8_t *)from);
        UNROLL(k, 2) v[2 * k] = (vec)both.val[k];
    }
}

INLINE void store_step(enum dtype type, char *to, const vec v[]) {
    const uint8x16_t *bytes = (const void *)v;
    if (type == FLOAT32)
        vst1q_u8_x4((uint8_t *)to, ((uint8x16x4_t){{bytes[0], bytes[1], bytes[2], bytes[3]}}));
    else if (element_size(type) == 2)
        vst1q_u8_x2((uint8_t *)to, ((uint8x16x2_t){{bytes[0], bytes[2]}}));
    else
        write_register(to, v[0]);
}
#else
enum { POST_INDEXES = false };

INLINE void load_step(enum dtype type, const char *from, vec v[]) {
    if (type == FLOAT32)
        UNROLL(k, 4) v[k] = read_register(from + 16 * k);
    if (type != FLOAT32)
        UNROLL(k, 2) v[2 * k] = read_register(from + 16 * k);
}

INLINE void store_step(enum dtype type, char *to, const vec v[]) {
    if (type == FLOAT32) /* not volatile, so that gcc pairs them */
        UNROLL(k, 4) ((unaligned_vec *)to)[k] = v[k];
    else
        UNROLL(k, 2)
            if (k < element_size(type)) write_register(to + 16 * k, v[2 * k]);
}
#endif

#define EACH_PAIR(k) UNROLL(k, count / 2)

INLINE void unpack(enum dtype type, size_t count, vec v[]) {
    if (type == FLOAT16)
        EACH_PAIR(k) { /* clang may make two instructions of vcvt_high_f32_f16 */
            vec halves = v[2 * k];
            v[2 * k] = widen(FLOAT16, vget_low_u16((uint16x8_t)halves));
            __asm__ volatile("fcvtl2 %0.4s, %1.8h" : "=w"(v[2 * k + 1]) : "w"(halves));
        }
    else if (type == BFLOAT16)
        EACH_PAIR(k) {
            uint16x8_t halves = (uint16x8_t)v[2 * k];
            v[2 * k] = widen(BFLOAT16, vget_low_u16(halves));
            v[2 * k + 1] = (vec)vshll_high_n_u16(halves, 16);
        }
}

/* A conversion that fills the low half of a register from one vector, and then its high half from
 * the vector `gap` further on. */
#define NARROW_PAIRS(gap, instruction, low, high, wide)                \
    do {                                                               \
        vec packed[4];                                                 \
        EACH_PAIR(k)                                                   \
            if (k % gap == 0)                                          \
                __asm__ volatile(instruction " %0." low ", %1." wide   \
                                 : "=w"(packed[k])                     \
                                 : "w"(v[2 * k]));                     \
        EACH_PAIR(k)                                                   \
            if (k % gap == 0)                                          \
                __asm__ volatile(instruction "2 %0." high ", %1." wide \
                                 : "+w"(packed[k])                     \
                                 : "w"(v[2 * k + gap]));               \
        EACH_PAIR(k)                                                   \
            if (k % gap == 0) v[2 * k] = packed[k];                    \
    } while (0)

/* ARMv8.0 cannot round to bfloat16. The kept halves go up by one where the dropped ones are over
 * 0x8000, or equal to it with the kept ones odd. A NaN must not carry into the sign. */
INLINE void pack_bfloat16(size_t count, vec v[]) {
#ifdef HAS_FHM_BF16
    NARROW_PAIRS(1, "bfcvtn", "4h", "8h", "4s");
#else
    uint16x8_t kept[4], dropped[4];
    EACH_PAIR(k) {
        kept[k] = vuzp2q_u16((uint16x8_t)v[2 * k], (uint16x8_t)v[2 * k + 1]);
        dropped[k] = vuzp1q_u16((uint16x8_t)v[2 * k], (uint16x8_t)v[2 * k + 1]);
    }
    EACH_PAIR(k) dropped[k] |= kept[k] & 1;
    EACH_PAIR(k) kept[k] = vminq_u16(kept[k], vdupq_n_u16(0xfffe));
    EACH_PAIR(k) dropped[k] = vcgtq_u16(dropped[k], vdupq_n_u16(0x8000));
    EACH_PAIR(k) v[2 * k] = (vec)vqsubq_s16((int16x8_t)kept[k], (int16x8_t)dropped[k]);
#endif
}

INLINE void pack(enum dtype type, size_t count, vec v[]) {
    if (type == FLOAT16) NARROW_PAIRS(1, "fcvtn", "4h", "8h", "4s");
    if (type == BFLOAT16) pack_bfloat16(count, v);
    if (type != INT8 && type != UINT8) return;
    UNROLL(k, count) v[k] = (vec)nearest_integers(v[k]);
    NARROW_PAIRS(1, "sqxtn", "4h", "8h", "4s");
    if (type == INT8) NARROW_PAIRS(2, "sqxtn", "8b", "16b", "8h");
    if (type == UINT8) NARROW_PAIRS(2, "sqxtun", "8b", "16b", "8h");
}
