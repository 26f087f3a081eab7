/* NEON's primitives in float, for AArch64 (ARMv8.0) and for 32-bit ARM. */
#pragma once

#include <arm_neon.h>

#include "arch/neon/barriers.h"
#include "arch/neon/float16.h"
#include "arch/neon/integers.h"
#include "kernel/real-inl.h"

INLINE vec absolute(vec v) { return vabsq_f32(v); }
INLINE vec max_magnitude(vec a, vec b) { return (vec)vmaxq_u32((uint32x4_t)a, (uint32x4_t)b); }
INLINE vec min_magnitude(vec a, vec b) { return (vec)vminq_u32((uint32x4_t)a, (uint32x4_t)b); }
INLINE vec positive_part(vec v) { return vmaxq_f32(v, splat(0)); }

#define HAS_RECIPROCAL_STEPS
INLINE vec reciprocal_estimate(vec v) { return vrecpeq_f32(v); }
INLINE vec reciprocal_step(vec v, vec estimate) { return vrecpsq_f32(v, estimate); }

#ifdef __aarch64__
enum { FUSES = true };
INLINE real sum_lanes(vec v) { return vaddvq_f32(v); }
INLINE vec square_roots(vec v) { return vsqrtq_f32(v); }
#define CONVERTS(type) ((type) != FLOAT64)

INLINE vec multiply_add(vec a, vec b, vec c) {
#ifdef __clang__
    return vfmaq_f32(c, a, b);
#else /* Given the intrinsic, gcc often copies c first. */
    __asm__("fmla %0.4s, %1.4s, %2.4s" : "+w"(c) : "w"(a), "w"(b));
    return c;
#endif
}

/* volatile keeps a load or a store where it is written, and a second load from becoming a copy. */
INLINE vec read_register(const char *from) { return *(const volatile unaligned_vec *)from; }
INLINE void write_register(char *to, vec v) { *(volatile unaligned_vec *)to = v; }

INLINE int32x4_t nearest_integers(vec v) { return vcvtnq_s32_f32(v); }
#else /* The first NEON cores have no fused multiply-add, no float16, and only truncate. */
enum { FUSES = false };
INLINE real sum_lanes(vec v) { return (v[0] + v[1]) + (v[2] + v[3]); }
INLINE vec multiply_add(vec a, vec b, vec c) { return vmlaq_f32(c, a, b); }
INLINE vec square_roots(vec v) { return square_roots_lane_by_lane(v); }
#define CONVERTS(type) ((type) != FLOAT64 && (type) != FLOAT16)

INLINE vec read_register(const char *from) { return (vec)vld1q_u8((const uint8_t *)from); }
INLINE void write_register(char *to, vec v) { vst1q_u8((uint8_t *)to, (uint8x16_t)v); }

INLINE int32x4_t nearest_integers(vec v) {
    return vcvtq_s32_f32((v + 0x1.8p23f) - 0x1.8p23f); /* exact for all that fits a byte */
}
#endif

INLINE vec widen(enum dtype type, uint16x4_t halves) {
#ifdef __aarch64__
    if (type == FLOAT16) return vcvt_f32_f16(vreinterpret_f16_u16(halves));
#endif
    (void)type;
    return (vec)vshll_n_u16(halves, 16);
}

INLINE uint16x4_t narrow(enum dtype type, vec v) {
#ifdef __aarch64__
    if (type == FLOAT16) return vreinterpret_u16_f16(vcvt_f16_f32(v));
#endif
#ifdef HAS_FHM_BF16
    uint16x4_t halves;
    __asm__("bfcvtn %0.4h, %1.4s" : "=w"(halves) : "w"(v));
    return halves;
#endif
    (void)type;
    /* Just under half an ulp, or half of one where the last kept bit is odd. NaN must not carry. */
    uint32x4_t bits = (uint32x4_t)v, odd = vtstq_u32(bits, vdupq_n_u32(0x10000));
    return vaddhn_u32(bits, (vdupq_n_u32(0x7fff) - odd) & vceqq_f32(v, v));
}

INLINE int8x8_t saturate(enum dtype type, int16x8_t v) {
    return type == INT8 ? vqmovn_s16(v) : (int8x8_t)vqmovun_s16(v);
}

INLINE vec load_vec(enum dtype type, const char *from) {
    if (type == FLOAT32) return read_register(from);
    return widen(type, vreinterpret_u16_u8(vld1_u8((const uint8_t *)from)));
}

INLINE void store_vec(enum dtype type, char *to, vec v) {
    if (type == FLOAT32) {
        write_register(to, v);
    } else if (element_size(type) == 2) {
        vst1_u8((uint8_t *)to, vreinterpret_u8_u16(narrow(type, v)));
    } else {
        int16x4_t halves = vqmovn_s32(nearest_integers(v));
        int8x8_t bytes = saturate(type, vcombine_s16(halves, halves));
        *(unaligned_float *)to = vget_lane_f32((float32x2_t)bytes, 0);
    }
}
