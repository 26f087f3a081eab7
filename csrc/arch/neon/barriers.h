/* Empty asm statements, none of which changes a value. With csrc/flags-*.txt, they keep AArch64's
 * instructions close to what is written. Include this before kernel/compiler.h. */
#pragma once

#ifdef __aarch64__
/* Gives a pointer a register of its own. The compiler would else address all rows from one base,
 * and spend instructions or registers on the offsets. */
#define OPAQUE(pointer) __asm__ volatile("" : "+r"(pointer))

/* A vector that is computed where it is written. It is not folded, shared, or made anew in a loop.
 */
#define OPAQUE_VECTOR(value)               \
    ({                                     \
        __auto_type held = (value);        \
        __asm__ volatile("" : "+w"(held)); \
        held;                              \
    })
#endif
