/* The AArch64 backend in double: the general kernels' primitives. */
#ifdef __aarch64__
#include <arm_neon.h>

#define REAL_IS_DOUBLE
#include "arch/neon/barriers.h"
#include "arch/neon/float16.h"
#include "arch/neon/integers.h"
#include "kernel/real-inl.h"

INLINE real sum_lanes(vec v) { return vaddvq_f64(v); }
INLINE vec multiply_add(vec a, vec b, vec c) { return vfmaq_f64(c, a, b); }
INLINE vec absolute(vec v) { return vabsq_f64(v); }
INLINE vec max_magnitude(vec a, vec b) { return vmaxq_f64(a, b); }
INLINE vec min_magnitude(vec a, vec b) { return vminnmq_f64(a, b); }
INLINE vec positive_part(vec v) { return vmaxq_f64(v, splat(0)); }
INLINE vec square_roots(vec v) { return vsqrtq_f64(v); }

#define HAS_RECIPROCAL_STEPS
INLINE vec reciprocal_estimate(vec v) { return vrecpeq_f64(v); }
INLINE vec reciprocal_step(vec v, vec estimate) { return vrecpsq_f64(v, estimate); }

#define CONVERTS(type) ((type) == FLOAT64 || (type) == FLOAT32)

INLINE vec load_vec(enum dtype type, const char *from) {
    if (type == FLOAT64) return vreinterpretq_f64_u8(vld1q_u8((const uint8_t *)from));
    return vcvt_f64_f32(vreinterpret_f32_u8(vld1_u8((const uint8_t *)from)));
}

INLINE void store_vec(enum dtype type, char *to, vec v) {
    if (type == FLOAT64)
        vst1q_u8((uint8_t *)to, vreinterpretq_u8_f64(v));
    else
        vst1_u8((uint8_t *)to, vreinterpret_u8_f32(vcvt_f32_f64(v)));
}

#define KERNELS armnorm_neon_f64
#include "kernel/kernels-inl.h"
#endif
