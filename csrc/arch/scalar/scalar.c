/* The portable backend, always built. scalar_f64.c is this file in double.
 * Its vectors are the compiler's own, which become scalars on a core that has none. */
#define LEAN true
#include "kernel/real-inl.h"

typedef row_vec vec;

INLINE vec splat(real value) { return value - (vec){0}; }
INLINE real first_lane(vec v) { return v[0]; }
INLINE vec multiply_add(vec a, vec b, vec c) { return a * b + c; }
INLINE vec absolute(vec v) { return (vec)((row_mask)v & ~(row_mask)splat((real)-0.0)); }
INLINE row_vec square_roots(row_vec v) { return square_roots_lane_by_lane(v); }

INLINE vec max_magnitude(vec a, vec b) { return choose((row_mask)a > (row_mask)b, a, b); }
INLINE vec min_magnitude(vec a, vec b) { return choose((row_mask)a < (row_mask)b, a, b); }
INLINE vec positive_part(vec v) { return choose(v < 0, splat(0), v); }
enum { FUSES = false };

INLINE real sum_lanes(vec v) {
    return ROW_LANES == 2 ? v[0] + v[1] : (v[0] + v[1]) + (v[2 % ROW_LANES] + v[3 % ROW_LANES]);
}

#define CONVERTS(type) ((type) == REAL)
typedef vec unaligned_vec UNALIGNED;
INLINE vec load_vec(enum dtype type, const char *from) {
    return (void)type, *(const unaligned_vec *)from;
}
INLINE void store_vec(enum dtype type, char *to, vec v) { (void)type, *(unaligned_vec *)to = v; }

#ifndef KERNELS
#define KERNELS armnorm_scalar_f32
#endif
#include "kernel/kernels-inl.h"
