/* Empty asm statements, none of which changes a value. With csrc/flags-*.txt, they keep AArch64's
 * instructions close to what is written. Include this before kernel/compiler.h. */
#pragma once

#ifdef __aarch64__
/* Gives a pointer a register of its own. The compiler would else address all rows from one base,
 * and spend instructions or registers on the offsets. */
#define OPAQUE(pointer) __asm__ volatile("" : "+r"(pointer))

#define AFTER_ASM(value, ...)               \
    ({                                      \
        __auto_type held = (value);         \
        __asm__ volatile("" : __VA_ARGS__); \
        held;                               \
    })

/* A copy of a vector that is neither folded, shared, nor made anew in a loop. */
#define OPAQUE_COPY(value) AFTER_ASM(value, "+w"(held))

/* The vector is computed here, and not where it is first needed. gcc must also be told that the
 * value changes, or it copies accumulators. */
#ifdef __clang__
#define IN_ORDER(value) AFTER_ASM(value, : "w"(held))
#else
#define IN_ORDER OPAQUE_COPY
#endif
#endif
