/* Vectors of four elements at any address, in portable C. */
#pragma once

#include <stdint.h>

#include "kernel/compiler.h"

#define FOUR(type) __attribute__((vector_size(4 * sizeof(type))))
#ifdef __clang__
#define PICK(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define PICK(a, b, ...) __builtin_shuffle(a, b, (__typeof__(a)){__VA_ARGS__})
#endif

typedef uint16_t halves FOUR(uint16_t) UNALIGNED;
typedef uint32_t words FOUR(uint32_t) UNALIGNED;
