/* Moving a step of 16 columns between memory and four NEON registers, with one instruction. */
#pragma once

#include "neon_vector.h"
#include "vector.h"

typedef vec step[UNROLL];

/* Hides a pointer's origin from the compiler, which then cannot merge it with another. */
#define OPAQUE(pointer) __asm__ volatile("" : "+r"(pointer))

/* Has a value computed by this point, and not wherever the compiler finds it is first needed. */
INLINE vec in_order(vec v) {
    __asm__ volatile("" : : "w"(v));
    return v;
}

/* `width` is STEP, LANES or 1. The narrower two fill v[0] alone. */
INLINE void load_step(enum element type, const char *from, size_t width, step v) {
    const uint8_t *bytes = (const uint8_t *)from;
    if (width != STEP) {
        v[0] = load(type, from, 0, width, 0);
    } else if (type == FLOAT32) {
        uint8x16x4_t loaded = vld1q_u8_x4(bytes);
        EACH(k, 4) v[k] = vreinterpretq_f32_u8(loaded.val[k]);
    } else {
        uint8x16x2_t loaded = vld1q_u8_x2(bytes);
        EACH(k, 2) {
            uint16x8_t halves = vreinterpretq_u16_u8(loaded.val[k]);
            v[2 * k] = widen(type, vget_low_u16(halves));
            v[2 * k + 1] = widen(type, vget_high_u16(halves));
        }
    }
}

INLINE void store_step(enum element type, char *to, size_t width, const step v) {
    uint8_t *bytes = (uint8_t *)to;
    if (width != STEP) {
        store(type, to, 0, width, 0, v[0]);
    } else if (type == FLOAT32) {
        uint8x16x4_t stored;
        EACH(k, 4) stored.val[k] = vreinterpretq_u8_f32(v[k]);
        vst1q_u8_x4(bytes, stored);
    } else {
        uint8x16x2_t stored;
        EACH(k, 2) {
            uint16x8_t halves = vcombine_u16(narrow(type, v[2 * k]), narrow(type, v[2 * k + 1]));
            stored.val[k] = vreinterpretq_u8_u16(halves);
        }
        vst1q_u8_x2(bytes, stored);
    }
}

/* Load or store a step and move on. Whole steps move their pointer by a separate add, since Arm's
 * optimisation guides advise against write-back addressing in streaming loops. */
INLINE void take(enum element type, const char **from, size_t width, step v) {
    load_step(type, *from, width, v);
    if (width == STEP) OPAQUE(*from);
    *from += width * element_size(type);
}

INLINE void put(enum element type, char **to, size_t width, const step v) {
    store_step(type, *to, width, v);
    if (width == STEP) OPAQUE(*to);
    *to += width * element_size(type);
}

INLINE void store_lanes(real *to, size_t count, vec v) {
    if (count == 4)
        vst1q_f32(to, v);
    else if (count == 2)
        vst1_f32(to, vget_low_f32(v));
    else
        vst1q_lane_f32(to, v, 0);
}

/* The total of each row's first accumulator, a lane to a row. */
INLINE vec across_lanes(size_t rows, step sums[]) {
    vec low = vpaddq_f32(sums[0][0], sums[1 % rows][0]);
    return vpaddq_f32(low, rows == 4 ? vpaddq_f32(sums[2][0], sums[3][0]) : low);
}
