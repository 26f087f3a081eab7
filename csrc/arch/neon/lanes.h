/* One statistic of 1, 2 or 4 rows in one NEON register, a lane to a row. */
#pragma once

#include "arch/neon/steps.h"

/* One row's value fills all lanes. */
INLINE vec load_lanes(const real *from, size_t rows) {
    if (rows == 1) return splat(*from);
    return rows == 2 ? vcombine_f32(vld1_f32(from), vdup_n_f32(0)) : vld1q_f32(from);
}

INLINE void store_lanes(real *to, vec v, size_t first, size_t rows) {
    if (rows == 1)
        *to = v[first];
    else if (rows == 2)
        vst1_f32(to, first ? vget_high_f32(v) : vget_low_f32(v));
    else
        vst1q_f32(to, v);
}

INLINE vec pairwise(bool absmax, vec a, vec b) {
    return absmax ? (vec)vpmaxq_u32((uint32x4_t)a, (uint32x4_t)b) : vpaddq_f32(a, b);
}

/* The total, or the largest magnitude, of each of 1, 2 or 4 vectors, a lane to each. */
INLINE vec across_lanes(bool absmax, size_t count, const vec v[]) {
    vec low = pairwise(absmax, v[0], v[1 % count]);
    return pairwise(absmax, low, count == 4 ? pairwise(absmax, v[2], v[3]) : low);
}

/* An instruction on v, in place, whose last operand is one lane of `lanes`. Given the intrinsic,
 * clang spreads each lane over a register of its own before the loop, which then spills. */
#define BY_LANE(instruction, v, lanes, lane, other)                                       \
    do {                                                                                  \
        if (lane == 0)                                                                    \
            __asm__ volatile(instruction ", %1.s[0]" : "+w"(v) : "w"(lanes), "w"(other)); \
        if (lane == 1)                                                                    \
            __asm__ volatile(instruction ", %1.s[1]" : "+w"(v) : "w"(lanes), "w"(other)); \
        if (lane == 2)                                                                    \
            __asm__ volatile(instruction ", %1.s[2]" : "+w"(v) : "w"(lanes), "w"(other)); \
        if (lane == 3)                                                                    \
            __asm__ volatile(instruction ", %1.s[3]" : "+w"(v) : "w"(lanes), "w"(other)); \
    } while (0)

INLINE vec times_lane(vec v, vec lanes, size_t lane) {
    BY_LANE("fmul %0.4s, %0.4s", v, lanes, lane, lanes);
    return v;
}

/* v - multiplier * lanes[lane]. There is no fsub by lane, but by ones this has the same bits. */
INLINE vec minus_lane(vec v, vec multiplier, vec lanes, size_t lane) {
    BY_LANE("fmls %0.4s, %2.4s", v, lanes, lane, multiplier);
    return v;
}

/* A copy that the compiler cannot see through: it neither shares it nor makes it anew in a loop. */
INLINE vec copy_of(vec v) {
    __asm__ volatile("" : "+w"(v));
    return v;
}
