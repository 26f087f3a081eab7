/* What the two x86-64 backends share. The attribute needs no per-file compiler flags. */
#pragma once

#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma,f16c")))
#define VECTOR_BYTES 32
#define FROM_FLOAT16(half) _cvtsh_ss(half)
#define TO_FLOAT16(value) \
    _mm_extract_epi16(_mm_cvtps_ph(_mm_set_ss(value), _MM_FROUND_TO_NEAREST_INT), 0)
#include "kernel/real-inl.h"

#define HAS_STREAMING

/* In halves, since NumPy aligns its arrays to 16 bytes only. */
INLINE void stream_32_bytes(char *to, __m256i bytes) {
    _mm_stream_si128((void *)to, _mm256_castsi256_si128(bytes));
    _mm_stream_si128((void *)(to + 16), _mm256_extracti128_si256(bytes, 1));
}

/* Streamed stores are not ordered with others, such as the one that tells a thread we are done. */
INLINE void fence_streams(void) { _mm_sfence(); }
