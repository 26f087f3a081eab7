/* Moving a step of 16 columns between memory and four NEON registers, with one instruction. */
#pragma once

#include "neon_vector.h"
#include "vector.h"

typedef vec step[UNROLL];

/* Hides a pointer's origin from the compiler, which then cannot merge it with another. */
#define OPAQUE(pointer) __asm__ volatile("" : "+r"(pointer))

/* The pointer, which then moves on a row. Left to itself the compiler would keep a multiple of the
 * stride for each row, and run out of registers. */
#define NEXT_ROW(pointer, stride)          \
    ({                                     \
        __auto_type row_start = (pointer); \
        (pointer) += (stride);             \
        OPAQUE(pointer);                   \
        row_start;                         \
    })

/* Has a value computed by this point, and not wherever the compiler finds it is first needed. */
INLINE vec in_order(vec v) {
    __asm__ volatile("" : : "w"(v));
    return v;
}

/* `width` is STEP, LANES or 1. The narrower two fill v[0] alone.
 * A whole 16-bit step is moved packed, in v[0] and v[2]. */
INLINE void load_step(enum element type, const char *from, size_t width, step v) {
    const uint8_t *bytes = (const uint8_t *)from;
    if (width != STEP) {
        v[0] = load(type, from, 0, width, 0);
    } else if (type == FLOAT32) {
        uint8x16x4_t loaded = vld1q_u8_x4(bytes);
        EACH(k, 4) v[k] = vreinterpretq_f32_u8(loaded.val[k]);
    } else {
        uint8x16x2_t loaded = vld1q_u8_x2(bytes);
        EACH(k, 2) v[2 * k] = vreinterpretq_f32_u8(loaded.val[k]);
    }
}

INLINE vec widen_high(enum element type, uint16x8_t halves) {
    if (type == BFLOAT16) return vreinterpretq_f32_u32(vshll_high_n_u16(halves, 16));
    vec wide; /* clang makes two instructions of vcvt_high_f32_f16, after a load of bytes */
    __asm__("fcvtl2 %0.4s, %1.8h" : "=w"(wide) : "w"(halves));
    return wide;
}

/* Finishes the load of a whole 16-bit step. It is a stage of its own, to give the load time. */
INLINE void widen_step(enum element type, size_t width, step v) {
    if (width != STEP || type == FLOAT32) return;
    EACH(k, 2) {
        uint16x8_t halves = vreinterpretq_u16_f32(v[2 * k]);
        v[2 * k] = in_order(widen(type, vget_low_u16(halves)));
        v[2 * k + 1] = in_order(widen_high(type, halves));
    }
}

/* The reverse, for several steps. The high halves go second, since each waits for its low half. */
INLINE void narrow_steps(enum element type, size_t width, size_t slots, step v[]) {
    if (width != STEP || type == FLOAT32) return;
    uint16x4_t low[UNROLL][2];
    EACH(i, slots)
        EACH(k, 2) {
            low[i][k] = narrow(type, v[i][2 * k]);
            __asm__ volatile("" : : "w"(low[i][k]));
        }
    EACH(i, slots)
        EACH(k, 2) {
            uint16x8_t halves = vcombine_u16(low[i][k], narrow(type, v[i][2 * k + 1]));
            v[i][2 * k] = in_order(vreinterpretq_f32_u16(halves));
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
        EACH(k, 2) stored.val[k] = vreinterpretq_u8_f32(v[2 * k]);
        vst1q_u8_x2(bytes, stored);
    }
}

/* Load or store a step, and move on. Whole steps do so by a separate add: Arm's guides advise
 * against write-back addressing in copy loops. docs/performance.md has what that is worth. */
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
