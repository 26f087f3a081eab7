/* The strided copy: from any type and strides to any strides. All backends share it. */
#pragma once

#include "runtime/types.h"

/* One axis of a copy. */
struct span {
    size_t size;
    ptrdiff_t to, from; /* in bytes */
};

struct copy {
    char *to;
    const char *from;
    int to_type, from_type; /* the same but for byte order, or else `to_type` is float or double */
    size_t rank;
    struct span spans[ARMNORM_MAX_AXES + 2]; /* in any order, which armnorm_copy changes */
};

/* The two sides may be the same elements, but must not overlap otherwise. */
void armnorm_copy(struct copy *copy);

/* Whether any of `from`'s values, which are doubles, is finite but outside float's normal range. */
bool armnorm_exceeds_float(struct copy *copy);

/* ---- Its parts. move.c moves a plane of elements whose type stays as it is. ---- */

enum { SHORT_LINE = 8 }; /* up to here a loop along a line costs more than its moves */

/* Whether a line repeats one element over at least a vector, which is moved a vector at a time. */
static inline bool is_fill(size_t size, struct span line) {
    return !line.from && line.to == (ptrdiff_t)size && line.size * size >= 16;
}

/* Elements of 1, 2, 4 or 8 bytes, with any strides, and perhaps into the other byte order. */
void armnorm_move(size_t size, bool swap, char *to, const char *from, struct span lines,
                  struct span line);

/* Elements of 2, 4 or 8 bytes that are adjacent along `lines` where they come from, and along
 * `line` where they go. Each span has four or more. */
void armnorm_transpose(size_t size, char *to, const char *from, struct span lines,
                       struct span line);

/* ---- convert.c takes adjacent elements in the machine's byte order to float or double, or from
 * float to a 16-bit type. ---- */

enum { CHUNK = 256 }; /* elements: what a small buffer holds, and the most integers at a time */

void armnorm_convert(int to_type, char *to, int from_type, const char *from, size_t count);

/* Whether any of some doubles is finite but outside float's normal range. */
bool armnorm_any_exceeds_float(const char *values, size_t count);

/* ---- Both use vectors of four elements at any address, in portable C. ---- */

#define FOUR(type) __attribute__((vector_size(4 * sizeof(type))))
#ifdef __clang__
#define PICK(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define PICK(a, b, ...) __builtin_shuffle(a, b, (__typeof__(a)){__VA_ARGS__})
#endif

typedef uint16_t halves FOUR(uint16_t) UNALIGNED;
typedef uint32_t words FOUR(uint32_t) UNALIGNED;
