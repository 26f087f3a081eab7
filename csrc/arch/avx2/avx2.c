/* The x86-64 backend in float: the general kernels' primitives. */
#ifdef __x86_64__
#include "arch/avx2/avx2.h"

INLINE vec multiply_add(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec absolute(vec v) { return _mm256_andnot_ps(splat(-0.0f), v); }
INLINE vec max_magnitude(vec a, vec b) { return (vec)_mm256_max_epu32((__m256i)a, (__m256i)b); }
INLINE vec min_magnitude(vec a, vec b) { return (vec)_mm256_min_epu32((__m256i)a, (__m256i)b); }
INLINE vec positive_part(vec v) { return _mm256_max_ps(splat(0), v); }
enum { FUSES = true };
INLINE vec square_roots(vec v) { return _mm256_sqrt_ps(v); }

INLINE real sum_lanes(vec v) {
    __m128 four = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
    __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

#define CONVERTS(type) ((type) != FLOAT64)

INLINE vec load_vec(enum dtype type, const char *from) {
    if (type == FLOAT32) return (vec)_mm256_loadu_si256((const void *)from);
    __m128i halves = _mm_loadu_si128((const void *)from);
    if (type == FLOAT16) return _mm256_cvtph_ps(halves);
    return (vec)_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16);
}

INLINE void load_integers(enum dtype type, const char *from, size_t vectors, vec v[]) {
    UNROLL(k, vectors)
        v[k] = _mm256_cvtepi32_ps(load_words(type, from + k * LANES * element_size(type)));
}

INLINE void load_nonzero(size_t size, const char *from, size_t vectors, lane_mask nonzero[]) {
    UNROLL(k, vectors) {
        const char *at = from + k * LANES * size;
        vec words = size == 1 ? (vec)load_words(UINT8, at) : load_vec(FLOAT32, at);
        if (size == 8) { /* each element's two halves are merged */
            vec next = load_vec(FLOAT32, at + sizeof(vec));
            words = _mm256_or_ps(_mm256_shuffle_ps(words, next, 0x88),
                                 _mm256_shuffle_ps(words, next, 0xdd));
            words = (vec)_mm256_permute4x64_pd((__m256d)words, 0xd8);
        }
        nonzero[k] = size == 1 ? (lane_mask)words > 0 : (lane_mask)words != 0;
    }
}

INLINE __m128i round_to_bfloat16(vec v) {
    typedef uint32_t words __attribute__((vector_size(32)));
    words half_an_ulp = (0x7fff + ((words)v >> 16 & 1)) & (words)(v == v); /* NaN must not carry */
    __m256i halves = (__m256i)(((words)v + half_an_ulp) >> 16);
    return _mm_packus_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
}

INLINE __m128i narrow(enum dtype type, vec v) {
    return type == FLOAT16 ? _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT) : round_to_bfloat16(v);
}

/* What is too negative to convert becomes the lowest integer, which saturates as it should. */
INLINE __m128i round_to_bytes(enum dtype type, vec v) {
    __m256i words = _mm256_cvtps_epi32(_mm256_min_ps(_mm256_and_ps(v, (vec)(v == v)), splat(255)));
    __m128i halves =
        _mm_packs_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
    return type == INT8 ? _mm_packs_epi16(halves, halves) : _mm_packus_epi16(halves, halves);
}

INLINE void store_vec(enum dtype type, char *to, vec v) {
    if (type == FLOAT32)
        _mm256_storeu_si256((void *)to, (__m256i)v);
    else if (element_size(type) == 1)
        _mm_storel_epi64((void *)to, round_to_bytes(type, v));
    else
        _mm_storeu_si128((void *)to, narrow(type, v));
}

INLINE void stream_vec(enum dtype type, char *to, vec v) {
    if (type == FLOAT32)
        stream_32_bytes(to, (__m256i)v);
    else
        _mm_stream_si128((void *)to, narrow(type, v));
}

#define KERNELS armnorm_avx2_f32
#include "kernel/kernels-inl.h"
#endif
