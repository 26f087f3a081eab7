/* What matrix_norm_row.c and rms_norm_row.c share: batches, blocks, loads and stores. */
#pragma once

#include <arm_neon.h>
#include <assert.h>

#include "arch/backends.h"
#include "kernel/compiler.h" /* UNROLL(i, n), a for loop that is fully unrolled */
#include "kernel/matrix.h"

enum { BATCH_ROWS = 64 };

/* Short rows go through each stage in batches, which hides the latency of the square root and the
 * divide. A batch of up to 8 KB is still in L1 when it is normalised. */
INLINE size_t rows_per_batch(size_t columns) {
    size_t rows = 4;
    while (rows < BATCH_ROWS && 2 * rows * columns * sizeof(float) <= 8192) rows *= 2;
    return rows;
}

INLINE bool all_lanes(uint32x4_t mask) {
    return vget_lane_u64((uint64x1_t)vmovn_u32(mask), 0) == UINT64_MAX;
}

/* pointer += floats. The empty asm keeps the pointer in a register of its own, where a load or a
 * store can advance it. Otherwise the compiler shares one index, and adds it to each pointer. */
#define ADVANCE(pointer, floats)     \
    ({                               \
        (pointer) += (floats);       \
        __asm__("" : "+r"(pointer)); \
    })

/* ---- A step: 16 floats in four registers ---- */

typedef float32x4x4_t step;

/* load_step is for rows that go together, load_lone_step for a row alone, and reload_step for an
 * address that was just read. They differ only in what they allow the compiler. */
#ifdef __clang__
INLINE step load_step(const float *from) { return vld1q_f32_x4(from); }
INLINE step load_lone_step(const float *from) { return vld1q_f32_x4(from); }
INLINE void store_step(float *to, step v) { vst1q_f32_x4(to, v); }

/* The empty asm keeps clang from replacing this load by four copies of an earlier one. */
INLINE step reload_step(const float *from) {
    __asm__("" ::: "memory");
    return load_step(from);
}
#else
/* gcc copies registers to line up four for ld1 and st1, so it moves each vector by itself.
 * `volatile` keeps the loads where they are written. */
INLINE step load_step(const float *from) {
    typedef volatile float32x4_t vector __attribute__((aligned(4), may_alias));
    step v;
    UNROLL(k, 4) v.val[k] = ((const vector *)from)[k];
    return v;
}

/* A lone row shares no loads, so it has many. Without `volatile`, gcc may pair them. */
INLINE step load_lone_step(const float *from) {
    step v;
    UNROLL(k, 4) v.val[k] = vld1q_f32(from + 4 * k);
    return v;
}

INLINE void store_step(float *to, step v) {
    UNROLL(k, 4) vst1q_f32(to + 4 * k, v.val[k]);
}
INLINE step reload_step(const float *from) { return load_step(from); }
#endif

INLINE step times(step v, float factor) {
    UNROLL(k, 4) v.val[k] = vmulq_n_f32(v.val[k], factor);
    return v;
}

/* ---- The tail: what a row has after its last step ---- */

/* A tail has up to three whole vectors. Unrolled, they need no pointer to move. */
#define EACH_TAIL_VECTOR(k, tail) \
    UNROLL(k, 3)                  \
        if (k < (tail) / 4)

/* `width` is 4 floats, or 1. */
INLINE float32x4_t load_tail(const float *from, size_t width) {
    return width == 4 ? vld1q_f32(from) : vld1q_dup_f32(from);
}

/* As in reload_step, a load is cheaper than a copy that the next instruction must wait for. */
INLINE float32x4_t reload_tail(const float *from, size_t width) {
    __asm__("" ::: "memory");
    return load_tail(from, width);
}

INLINE void store_tail(float *to, size_t width, float32x4_t v) {
    if (width == 4) vst1q_f32(to, v);
    if (width == 1) vst1q_lane_f32(to, v, 0);
}

/* For a tail's last 1 to 3 floats: loads the row's last four, and zeroes those already summed. */
INLINE float32x4_t load_last(const float *from, size_t tail) {
    static const float keep[] = {0, 0, 0, 0, 1, 1, 1};
    return vmulq_f32(vld1q_f32(from + tail - 4), vld1q_f32(keep + tail % 4));
}
