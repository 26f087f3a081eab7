/* What the two x86-64 backends share. The attribute needs no per-file compiler flags. */
#pragma once

#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma,f16c")))
#define VECTOR_BYTES 32
#define FROM_FLOAT16(half) _cvtsh_ss(half)
#define TO_FLOAT16(value) \
    _mm_extract_epi16(_mm_cvtps_ph(_mm_set_ss(value), _MM_FROUND_TO_NEAREST_INT), 0)
#include "kernel/real-inl.h"

#define HAS_INTEGER_LOADS

/* LANES integers of 1, 2 or 4 bytes, at the start of a register. */
INLINE __m128i load_narrow(size_t size, const char *from) {
    if (size * LANES == 4) return (__m128i)_mm_set_ss(*(const unaligned_float *)from);
    return size * LANES == 8 ? _mm_loadl_epi64((const void *)from)
                             : _mm_loadu_si128((const void *)from);
}

/* The same, as 32-bit integers. */
INLINE __m256i load_words(enum dtype type, const char *from) {
    __m128i given = load_narrow(element_size(type), from);
    if (type == BOOL) given = _mm_min_epu8(given, _mm_set1_epi8(1));
    return type == INT8              ? _mm256_cvtepi8_epi32(given)
           : element_size(type) == 1 ? _mm256_cvtepu8_epi32(given)
           : type == INT16           ? _mm256_cvtepi16_epi32(given)
           : type == UINT16          ? _mm256_cvtepu16_epi32(given)
                                     : _mm256_castsi128_si256(given);
}

#define HAS_STREAMING
enum { STREAM_ALIGNMENT = 16 }; /* bytes */

/* In halves, since NumPy aligns its arrays to 16 bytes only. */
INLINE void stream_32_bytes(char *to, __m256i bytes) {
    _mm_stream_si128((void *)to, _mm256_castsi256_si128(bytes));
    _mm_stream_si128((void *)(to + 16), _mm256_extracti128_si256(bytes, 1));
}

/* Streamed stores are not ordered with others, such as the one that tells a thread we are done. */
INLINE void fence_streams(void) { _mm_sfence(); }
