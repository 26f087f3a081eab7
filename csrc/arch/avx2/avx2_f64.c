/* The x86-64 backend in double: the general kernels' primitives. */
#ifdef __x86_64__
#define REAL_IS_DOUBLE
#include "arch/avx2/avx2.h"

INLINE vec multiply_add(vec a, vec b, vec c) { return _mm256_fmadd_pd(a, b, c); }
INLINE vec absolute(vec v) { return _mm256_andnot_pd(splat(-0.0), v); }
INLINE vec min_magnitude(vec a, vec b) { return _mm256_min_pd(a, b); }
INLINE vec positive_part(vec v) { return _mm256_max_pd(splat(0), v); }
INLINE vec square_roots(vec v) { return _mm256_sqrt_pd(v); }

INLINE vec max_magnitude(vec a, vec b) {
    return _mm256_blendv_pd(b, a, (vec)_mm256_cmpgt_epi64((__m256i)a, (__m256i)b));
}

INLINE real sum_lanes(vec v) {
    __m128d two = _mm256_castpd256_pd128(v) + _mm256_extractf128_pd(v, 1);
    return two[0] + two[1];
}

#define CONVERTS(type) ((type) == FLOAT64 || (type) == FLOAT32)

INLINE vec load_vec(enum dtype type, const char *from) {
    if (type == FLOAT64) return (vec)_mm256_loadu_si256((const void *)from);
    return _mm256_cvtps_pd((__m128)_mm_loadu_si128((const void *)from));
}

/* AVX2 converts only signed 32-bit integers. The others become the low bits of a power of two, 32
 * at a time, and that power is subtracted. Only the last addition rounds. */
INLINE vec load_integer_vec(enum dtype type, const char *from) {
    if (type == UINT32) {
        lane_mask low = (lane_mask)_mm256_cvtepu32_epi64(load_narrow(4, from));
        return (vec)(low | (lane_mask)splat(0x1p52)) - 0x1p52;
    }
    if (element_size(type) < 8)
        return _mm256_cvtepi32_pd(_mm256_castsi256_si128(load_words(type, from)));
    __m256i given = _mm256_loadu_si256((const void *)from);
    double high_unit = type == INT64 ? 0x1p84 + 0x1p63 : 0x1p84; /* the bias flips the sign bit */
    vec low = (vec)_mm256_blend_epi32(given, (__m256i)splat(0x1p52), 0xaa);
    vec high = (vec)(_mm256_srli_epi64(given, 32) ^ (__m256i)splat(high_unit));
    return (high - (high_unit + 0x1p52)) + low;
}

INLINE void load_integers(enum dtype type, const char *from, size_t vectors, vec v[]) {
    UNROLL(k, vectors) v[k] = load_integer_vec(type, from + k * LANES * element_size(type));
}

INLINE void load_nonzero(size_t size, const char *from, size_t vectors, lane_mask nonzero[]) {
    UNROLL(k, vectors) {
        const char *at = from + k * LANES * size;
        nonzero[k] = size == 1   ? (lane_mask)_mm256_cvtepu8_epi64(load_narrow(1, at)) > 0
                     : size == 4 ? (lane_mask)_mm256_cvtepu32_epi64(load_narrow(4, at)) > 0
                                 : (lane_mask)load_vec(FLOAT64, at) != 0;
    }
}

INLINE void store_vec(enum dtype type, char *to, vec v) {
    if (type == FLOAT64)
        _mm256_storeu_si256((void *)to, (__m256i)v);
    else
        _mm_storeu_si128((void *)to, (__m128i)_mm256_cvtpd_ps(v));
}

INLINE void stream_vec(enum dtype type, char *to, vec v) {
    (void)type;
    stream_32_bytes(to, (__m256i)v);
}

#define KERNELS armnorm_avx2_f64
#include "kernel/kernels-inl.h"
#endif
