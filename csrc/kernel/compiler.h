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

/* None of these changes a value. With csrc/flags-*.txt, they keep AArch64's instructions close to
 * what is written:
 *
 * IN_ORDER is a scheduling barrier: the vector is computed here, and not where it is first needed.
 * gcc must also be told that the value changes, or it copies accumulators.
 * OPAQUE_COPY is a copy of a vector that is neither folded, shared, nor made anew in a loop.
 * OPAQUE gives a pointer a register of its own. The compiler would else address all rows from one
 * base, and spend instructions or registers on the offsets. */
#ifdef __aarch64__
#define AFTER_ASM(value, ...)               \
    ({                                      \
        __auto_type held = (value);         \
        __asm__ volatile("" : __VA_ARGS__); \
        held;                               \
    })
#define OPAQUE_COPY(value) AFTER_ASM(value, "+w"(held))
#define OPAQUE(pointer) __asm__ volatile("" : "+r"(pointer))
#else
#define OPAQUE_COPY(value) (value)
#define OPAQUE(pointer) (void)0
#endif
#if defined(__aarch64__) && defined(__clang__)
#define IN_ORDER(value) AFTER_ASM(value, : "w"(held))
#else
#define IN_ORDER OPAQUE_COPY
#endif
