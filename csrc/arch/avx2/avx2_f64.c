/* The x86-64 backend in double: the general kernels' primitives. */
#ifdef __x86_64__
#define REAL_IS_DOUBLE
#include "arch/avx2/avx2.h"

INLINE vec multiply_add(vec a, vec b, vec c) { return _mm256_fmadd_pd(a, b, c); }
INLINE vec absolute(vec v) { return _mm256_andnot_pd(splat(-0.0), v); }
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
