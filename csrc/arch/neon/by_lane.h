/* AArch64's instructions by lane, with which one register holds a statistic of four rows. */
#pragma once

#include "arch/neon/steps.h"
#include "kernel/vector-inl.h"
#include "kernel/flags-inl.h"
#include "kernel/statistics-inl.h"

#define HAS_BY_LANE /* kernel/microtile-inl.h has the portable versions, and describes them */
enum { ROWS_TOGETHER = 4, PREFETCHED_BYTES = 8192, WIDENS_FLOAT16_ONCE = true };

/* An instruction on v, in place, whose last operand is one lane of `lanes`. Given the intrinsic,
 * clang spreads each lane over a register of its own before the loop, which then spills. */
#define IF_LANE(number, instruction, other) \
    if (lane == number)                     \
    __asm__ volatile(instruction ", %1.s[" #number "]" : "+w"(v) : "w"(lanes), "w"(other))
#define BY_LANE(...)         \
    IF_LANE(0, __VA_ARGS__); \
    IF_LANE(1, __VA_ARGS__); \
    IF_LANE(2, __VA_ARGS__); \
    IF_LANE(3, __VA_ARGS__)

INLINE vec times_lane(vec v, vec lanes, size_t lane) {
    BY_LANE("fmul %0.4s, %0.4s", lanes);
    return v;
}

/* There is no fsub by lane, but with a multiplier of ones this has the same bits. */
INLINE vec minus_lane(vec v, vec multiplier, vec lanes, size_t lane) {
    BY_LANE("fmls %0.4s, %2.4s", multiplier);
    return v;
}

INLINE void across_lanes(enum statistic how, size_t count, vec v[]) {
    UNROLL(round, 2) {
        size_t inputs = larger(count >> round, 1);
        UNROLL(i, divide_up(inputs, 2)) {
            vec a = v[2 * i], b = v[(2 * i + 1) % inputs];
            v[i] = how == CENTRE   ? (vec)vuzp1q_f32(a, b)
                   : how == ABSMAX ? (vec)vpmaxq_u32((uint32x4_t)a, (uint32x4_t)b)
                                   : (vec)vpaddq_f32(a, b);
        }
    }
}

/* An accumulator that stayed among a load's four registers would keep all four busy. */
INLINE vec copy_register(vec v) {
    vec copy;
    __asm__("mov %0.16b, %1.16b" : "=&w"(copy) : "w"(v));
    return copy;
}

/* In place. Given the intrinsic, clang selects into a copy of the mask. */
INLINE vec fill_uncounted(vec v, lane_mask counted, vec fill) {
    __asm__("bif %0.16b, %1.16b, %2.16b" : "+w"(v) : "w"(fill), "w"(counted));
    return v;
}
