/* The strided copy: from any type and strides to any strides. All backends share it. */
#pragma once

#include <string.h>

#include "kernel/tile.h"

/* A `type` is an enum armnorm_type, with or without ARMNORM_SWAPPED. */
static inline int unswapped(int type) { return type & ~ARMNORM_SWAPPED; }
static inline bool is_float(int type) { return unswapped(type) <= ARMNORM_FLOAT64; }
static inline size_t type_size(int type) { return element_size(unswapped(type)); }

/* The float type that an input's values count as. Integers of up to 16 bits are exact in float. */
static inline enum dtype read_as(int type) {
    return is_float(type) ? unswapped(type) : type_size(type) <= 2 ? FLOAT32 : FLOAT64;
}

/* A sort key: |stride| - 1, so that a broadcast axis's 0 wraps around and counts as slowest. */
static inline size_t stride_key(ptrdiff_t stride) {
    return (size_t)(stride < 0 ? -stride : stride) - 1;
}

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

/* Sorts the spans by `to`, fastest first, merges those that are one, and pads them to two. */
void armnorm_simplify(struct copy *copy);

/* Finds the start of plane or line number `index`, which counts over the spans from `first` on. */
static inline bool locate(const struct copy *copy, size_t first, size_t index,
                          struct span *offsets) {
    *offsets = (struct span){0};
    for (const struct span *span = copy->spans + first; span < copy->spans + copy->rank; span++) {
        offsets->to += (ptrdiff_t)(index % span->size) * span->to;
        offsets->from += (ptrdiff_t)(index % span->size) * span->from;
        index /= span->size;
    }
    return index == 0;
}

/* ---- Its parts. move.c moves a plane of elements whose type stays as it is. A plane has two
 * axes, and a line is a run along the inner one. ---- */

enum { SHORT_INNER = 8 }; /* up to here a loop along a line costs more than its moves */

/* Whether a line repeats one element over at least a vector, which is moved a vector at a time. */
static inline bool is_fill(size_t size, struct span inner) {
    return !inner.from && inner.to == (ptrdiff_t)size && inner.size * size >= 16;
}

/* Whether a line's elements are adjacent on both sides, so that it moves as a whole. */
static inline bool is_plain_line(size_t size, struct span inner) {
    return inner.to == (ptrdiff_t)size && inner.from == inner.to && inner.size * size >= 4;
}

INLINE void move_one(size_t size, bool swap, char *to, const char *from) {
    union {
        uint16_t two;
        uint32_t four;
        uint64_t eight;
    } value;
    memcpy(&value, from, size);
    if (swap && size == 2) value.two = __builtin_bswap16(value.two);
    if (swap && size == 4) value.four = __builtin_bswap32(value.four);
    if (swap && size == 8) value.eight = __builtin_bswap64(value.eight);
    memcpy(to, &value, size);
}

/* Elements of 1, 2, 4 or 8 bytes, with any strides, and perhaps into the other byte order. */
void armnorm_move(size_t size, bool swap, char *to, const char *from, struct span outer,
                  struct span inner);

/* Elements of 2, 4 or 8 bytes that are adjacent along `outer` where they come from, and along
 * `inner` where they go. Each span has four or more. */
void armnorm_transpose(size_t size, char *to, const char *from, struct span outer,
                       struct span inner);

/* ---- convert.c takes adjacent elements in the machine's byte order to float or double, or from
 * float to a 16-bit type. ---- */

enum { CHUNK = 1024 }; /* elements: what a small buffer holds, and the most integers at a time */

void armnorm_convert(int to_type, char *to, int from_type, const char *from, size_t count);

/* ---- Both use vectors of four elements at any address, in portable C. ---- */

#define FOUR(type) __attribute__((vector_size(4 * sizeof(type))))
#ifdef __clang__
#define PICK(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define PICK(a, b, ...) __builtin_shuffle(a, b, (__typeof__(a)){__VA_ARGS__})
#endif

typedef uint16_t halves FOUR(uint16_t) UNALIGNED;
typedef uint32_t words FOUR(uint32_t) UNALIGNED;
