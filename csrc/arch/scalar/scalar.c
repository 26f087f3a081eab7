/* The portable backend, always built. scalar_f64.c is this file in double.
 * Its vectors are the compiler's own, which become scalars on a core that has none. */
#define LEAN true
#include "kernel/real-inl.h"

INLINE vec multiply_add(vec a, vec b, vec c) { return a * b + c; }
INLINE vec absolute(vec v) { return (vec)((lane_mask)v & ~(lane_mask)splat((real)-0.0)); }
INLINE vec square_roots(vec v) { return square_roots_lane_by_lane(v); }

INLINE vec max_magnitude(vec a, vec b) { return choose((lane_mask)a > (lane_mask)b, a, b); }
INLINE vec min_magnitude(vec a, vec b) { return choose((lane_mask)a < (lane_mask)b, a, b); }
INLINE vec positive_part(vec v) { return choose(v < 0, splat(0), v); }
enum { FUSES = false };

INLINE real sum_lanes(vec v) {
    return LANES == 2 ? v[0] + v[1] : (v[0] + v[1]) + (v[2 % LANES] + v[3 % LANES]);
}

#define CONVERTS(type) ((type) == REAL)
INLINE vec load_vec(enum dtype type, const char *from) {
    return (void)type, *(const unaligned_vec *)from;
}
INLINE void store_vec(enum dtype type, char *to, vec v) { (void)type, *(unaligned_vec *)to = v; }

/* Where all or nearly all cores have a faster backend for this type, this one goes without
 * variants. That keeps the wheels small. 32-bit NEON has no doubles. */
#if defined(__aarch64__) || defined(__x86_64__) || (__ARM_ARCH >= 7 && !defined(REAL_IS_DOUBLE))
#define WANTS(flags, x, y) false
#endif

#ifndef KERNELS
#define KERNELS armnorm_scalar_f32
#endif
#include "kernel/kernels-inl.h"
