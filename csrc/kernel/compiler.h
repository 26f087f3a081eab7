/* How the kernels direct the compiler. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A file that needs more than the baseline instructions defines TARGET first, as an attribute. */
#ifndef TARGET
#define TARGET
#endif

/* Constant arguments specialise an INLINE function. UNROLL is a loop with a constant count that
 * leaves no trace, so that its arrays live in registers. Under a sanitizer gcc takes minutes over
 * all those copies, so there they are left out. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define INLINE TARGET static inline
#define UNROLLED
#else
#define INLINE TARGET static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#endif
#define UNROLL(i, count) UNROLLED for (size_t i = 0; i < (count); i++)
#define NOINLINE TARGET static __attribute__((noinline, unused))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define UNALIGNED __attribute__((aligned(1), may_alias))

/* Into L2: a core has few buffers for filling L1. The address may be past the array's end. */
#define PREFETCH(pointer, bytes) \
    __builtin_prefetch((const void *)((uintptr_t)(pointer) + (bytes)), 0, 2)

/* Barriers, which change no value. They do nothing unless a backend has defined them first. */
#ifndef OPAQUE
#define OPAQUE(pointer) (void)0      /* the pointer keeps a register of its own */
#define OPAQUE_VECTOR(value) (value) /* the vector is computed here, and is not folded away */
#endif
