/* What matrix_norm_row.c and rms_norm_row.c share: loads, stores and small helpers. */
#pragma once

#include <arm_neon.h>
#include <assert.h>

/* None of these changes a value. UNROLL(i, n) is a for loop that is fully unrolled. IN_ORDER(v) is
 * a scheduling barrier. OPAQUE(p) and OPAQUE_COPY(v) hide a pointer or a vector from the optimiser.
 */
#include "arch/neon/barriers.h"
#include "kernel/compiler.h"

/* The arguments, BLOCK_COLUMNS = 512, and the range FLOAT_TINY = 2^-80 to FLOAT_VAST = 2^120. */
#include "arch/backends.h"
#include "kernel/matrix.h"

enum { BATCH_ROWS = 64 };

/* Short rows go through each stage in batches, which hides the latency of the square root and the
 * divide. A batch of up to 8 KB is still in L1 when it is normalised. */
INLINE size_t rows_per_batch(size_t columns) {
    size_t rows = 4;
    while (rows < BATCH_ROWS && 2 * rows * columns * sizeof(float) <= 8192) rows *= 2;
    return rows;
}

/* Kahan's summation: `compensation` keeps what rounding has taken from the total. */
INLINE float32x4_t add_compensated(float32x4_t total, float32x4_t term, float32x4_t *compensation) {
    float32x4_t addend = vaddq_f32(term, *compensation), rounded = vaddq_f32(total, addend);
    *compensation = vsubq_f32(addend, vsubq_f32(rounded, total));
    return rounded;
}

/* One row's statistic, for a by-lane instruction. gcc would spread it over a register of its own
 * before the loop, and run out of those. */
INLINE float lane(float32x4_t *v, size_t row, size_t mr) {
#ifndef __clang__
    if (mr > 1) *v = OPAQUE_COPY(*v);
#endif
    (void)mr;
    return (*v)[row];
}

INLINE bool all_lanes(uint32x4_t mask) {
    uint16x4_t narrow = vmovn_u32((uint32x4_t)OPAQUE_COPY((float32x4_t)mask));
    return vget_lane_u64((uint64x1_t)narrow, 0) == UINT64_MAX;
}

/* One ld1 moves 16 floats, and advances its pointer too. gcc copies registers to line four
 * up for that, so it gets a load for each vector, which `volatile` keeps where it is written. A
 * lone row shares no loads, and has so many that gcc should pair them. */
INLINE float32x4x4_t load16(const float **from, size_t advance, bool lone_row) {
    float32x4x4_t v;
#ifdef __clang__
    v = vld1q_f32_x4(*from), (void)lone_row;
    *from += advance;
    OPAQUE(*from);
#else
    typedef volatile float32x4_t single __attribute__((aligned(4), may_alias));
    if (lone_row)
        UNROLL(k, 4) v.val[k] = vld1q_f32(*from + 4 * k);
    else
        UNROLL(k, 4) v.val[k] = ((const single *)*from)[k];
    *from += advance;
#endif
    return v;
}

INLINE void store16(float **to, float32x4x4_t v) {
#ifdef __clang__
    vst1q_f32_x4(*to, v);
#else
    UNROLL(k, 4) vst1q_f32(*to + 4 * k, v.val[k]);
#endif
    *to += 16;
    OPAQUE(*to);
}

/* `width` is 4 floats, or 1. */
INLINE float32x4_t load_tail(const float *from, size_t width) {
    return IN_ORDER(width == 4 ? vld1q_f32(from) : vld1q_dup_f32(from));
}

INLINE void store_tail(float *to, size_t width, float32x4_t v) {
    if (width == 4) vst1q_f32(to, v);
    if (width == 1) vst1q_lane_f32(to, v, 0);
}

/* For a row's last 1 to 3 floats: loads its last four, and zeroes those that are summed already. */
INLINE float32x4_t load_last(const float *from, size_t count) {
    return vmulq_f32(vld1q_f32(from + count - 4), vld1q_f32(LAST_LANES + count));
}

/* One statistic of 1 or 4 rows, if the caller wants it. */
INLINE void store_statistic(float *all_rows, size_t row, size_t mr, float32x4_t v) {
    if (all_rows && mr == 4) vst1q_f32(all_rows + row, v);
    if (all_rows && mr == 1) vst1q_lane_f32(all_rows + row, v, 0);
}
