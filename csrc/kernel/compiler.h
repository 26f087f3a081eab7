/* How the kernels direct the compiler. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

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

/* A scheduling barrier: the vector is computed here, and not where it is first needed. With
 * csrc/flags-*.txt, this keeps AArch64's instructions close to the order written. gcc must also be
 * told that the value changes, or it copies accumulators. */
#if !defined(__aarch64__)
#define PIN(v) (void)0
#elif defined(__clang__)
#define PIN(v) __asm__ volatile("" : : "w"(v))
#else
#define PIN(v) __asm__ volatile("" : "+w"(v))
#endif
#define IN_ORDER(value)                 \
    ({                                  \
        __auto_type computed = (value); \
        PIN(computed);                  \
        computed;                       \
    })

/* A copy of a NEON vector that the optimiser can neither fold, share, nor make anew in a loop. */
#define OPAQUE_COPY(value)                 \
    ({                                     \
        __auto_type copy = (value);        \
        __asm__ volatile("" : "+w"(copy)); \
        copy;                              \
    })

/* Hides where a pointer came from, so that it keeps a register of its own. The compiler would else
 * address all rows from one base, and spend instructions or registers on the offsets. */
#define OPAQUE(pointer) __asm__ volatile("" : "+r"(pointer))
