/* Moves, fills and transposes, for the strided copy. */
#include "runtime/copy.h"

typedef uint16_t pairs __attribute__((vector_size(16))); /* of bytes */
typedef pairs unaligned_pairs UNALIGNED;

INLINE void move_sized(size_t size, bool swap, char *to, const char *from, struct span outer,
                       struct span inner) {
    for (ptrdiff_t l = 0; l < (ptrdiff_t)outer.size; l++) {
        char *inner_to = to + l * outer.to;
        const char *inner_from = from + l * outer.from;
#pragma GCC unroll 8
        for (size_t i = 0; i < inner.size; i++, inner_to += inner.to, inner_from += inner.from)
            move_one(size, swap, inner_to, inner_from);
    }
}

/* Each line is one element over and over, as a broadcast parameter's are. */
INLINE void fill(size_t size, char *to, const char *from, struct span outer, size_t bytes) {
    for (size_t l = 0; l < outer.size; l++, to += outer.to, from += outer.from) {
        uint32_t pair[2];
        for (size_t at = 0; at < sizeof pair; at += size) memcpy((char *)pair + at, from, size);
        words pattern = {pair[0], pair[1], pair[0], pair[1]};
#pragma GCC unroll 4
        for (size_t at = 0; at < bytes - sizeof pattern; at += sizeof pattern)
            *(words *)(to + at) = pattern;
        *(words *)(to + bytes - sizeof pattern) = pattern;
    }
}

/* Reverses the bytes of each element. Not every CPU can shuffle bytes, so they go in pairs. */
INLINE pairs swap_bytes(size_t size, pairs v) {
    v = v << 8 | v >> 8;
    if (size == 4) return PICK(v, v, 1, 0, 3, 2, 5, 4, 7, 6);
    return size == 8 ? PICK(v, v, 3, 2, 1, 0, 7, 6, 5, 4) : v;
}

INLINE pairs reverse_elements(size_t size, pairs v) {
    if (size == 8) return (pairs)PICK((words)v, (words)v, 2, 3, 0, 1);
    words reversed = PICK((words)v, (words)v, 3, 2, 1, 0);
    if (size == 2) reversed = reversed << 16 | reversed >> 16;
    return (pairs)reversed;
}

/* Lines whose elements are adjacent on both sides go a vector at a time, if they are to be swapped
 * or else reversed. */
INLINE void move_vectors(size_t size, bool swap, char *to, const char *from, struct span outer,
                         struct span inner) {
    size_t per_vector = sizeof(pairs) / size;
    for (size_t l = 0; l < outer.size; l++, to += outer.to, from += outer.from) {
        char *target = to;
        const char *source = from;
#pragma GCC unroll 4
        for (size_t left = inner.size / per_vector; left; left--, target += sizeof(pairs)) {
            if (!swap) source -= sizeof(pairs);
            *(unaligned_pairs *)target =
                swap ? swap_bytes(size, *(const unaligned_pairs *)source)
                     : reverse_elements(size, *(const unaligned_pairs *)(source + size));
            if (swap) source += sizeof(pairs);
        }
        for (size_t left = inner.size % per_vector; left;
             left--, target += size, source += inner.from)
            move_one(size, swap, target, source);
    }
}

/* Two moves of `piece` bytes, which may overlap, cover a line of up to twice that. */
INLINE void move_short_lines(size_t piece, char *to, const char *from, struct span outer,
                             size_t bytes) {
    for (size_t l = 0; l < outer.size; l++, to += outer.to, from += outer.from) {
        char head[16], tail[16];
        memcpy(head, from, piece), memcpy(tail, from + bytes - piece, piece);
        memcpy(to, head, piece), memcpy(to + bytes - piece, tail, piece);
    }
}

static void move_lines(char *to, const char *from, struct span outer, size_t bytes) {
    if (bytes > 32)
        for (size_t l = 0; l < outer.size; l++, to += outer.to, from += outer.from)
            memmove(to, from, bytes);
    else if (bytes >= 16)
        move_short_lines(16, to, from, outer, bytes);
    else if (bytes >= 8)
        move_short_lines(8, to, from, outer, bytes);
    else
        move_short_lines(4, to, from, outer, bytes);
}

INLINE void move_either_way(size_t size, bool swap, char *to, const char *from, struct span outer,
                            struct span inner) {
    bool gathers = inner.to == (ptrdiff_t)size;
    if (swap && gathers && inner.from == inner.to)
        move_vectors(size, true, to, from, outer, inner);
    else if (swap)
        move_sized(size, true, to, from, outer, inner);
    else if (gathers && inner.from == -inner.to)
        move_vectors(size, false, to, from, outer, inner);
    else if (is_fill(size, inner))
        fill(size, to, from, outer, inner.size * size);
    else if (gathers) /* the same, with one stride a constant */
        move_sized(size, false, to, from, outer,
                   (struct span){inner.size, (ptrdiff_t)size, inner.from});
    else
        move_sized(size, false, to, from, outer, inner);
}

void armnorm_move(size_t size, bool swap, char *to, const char *from, struct span outer,
                  struct span inner) {
    if (!swap && is_plain_line(size, inner))
        move_lines(to, from, outer, inner.size * size);
    else if (size == 1 && is_fill(1, inner))
        fill(1, to, from, outer, inner.size);
    else if (size == 1)
        move_sized(1, false, to, from, outer, inner);
    else if (size == 2)
        move_either_way(2, swap, to, from, outer, inner);
    else if (size == 4)
        move_either_way(4, swap, to, from, outer, inner);
    else
        move_either_way(8, swap, to, from, outer, inner);
}

/* ---- Transposing ---- */

/* Defines a function that transposes a 4x4 block in registers. */
#define TRANSPOSER(name, four)                                                                     \
    INLINE void name(char *to, ptrdiff_t to_step, const char *from, ptrdiff_t from_step) {         \
        four a = *(const four *)from, b = *(const four *)(from + from_step);                       \
        four c = *(const four *)(from + 2 * from_step), d = *(const four *)(from + 3 * from_step); \
        four low_ac = PICK(a, c, 0, 4, 1, 5), high_ac = PICK(a, c, 2, 6, 3, 7);                    \
        four low_bd = PICK(b, d, 0, 4, 1, 5), high_bd = PICK(b, d, 2, 6, 3, 7);                    \
        *(four *)to = PICK(low_ac, low_bd, 0, 4, 1, 5);                                            \
        *(four *)(to + to_step) = PICK(low_ac, low_bd, 2, 6, 3, 7);                                \
        *(four *)(to + 2 * to_step) = PICK(high_ac, high_bd, 0, 4, 1, 5);                          \
        *(four *)(to + 3 * to_step) = PICK(high_ac, high_bd, 2, 6, 3, 7);                          \
    }
TRANSPOSER(transpose_halves, halves)
TRANSPOSER(transpose_words, words)

INLINE void transpose_square(size_t size, char *to, ptrdiff_t to_step, const char *from,
                             ptrdiff_t from_step) {
    if (size == 2) transpose_halves(to, to_step, from, from_step);
    if (size == 4) transpose_words(to, to_step, from, from_step);
    if (size != 8) return;
#pragma GCC unroll 16
    for (ptrdiff_t n = 0; n < 16; n++)
        move_one(8, false, to + n / 4 * to_step + n % 4 * 8, from + n % 4 * from_step + n / 4 * 8);
}

/* Reads four of the source's runs to the block's end before the next four, since their stride is
 * often a power of two, which puts them all in one cache set. No hardware prefetcher follows such
 * short runs, so it asks for those to come. The last squares overlap, rather than leave an edge. */
INLINE void transpose(size_t size, char *to, const char *from, struct span outer,
                      struct span inner) {
    enum { AHEAD = 8, BLOCK_HEIGHT = 64 }; /* lines that are written at once, and must stay in L1 */
    for (size_t top = 0; top < outer.size; top += BLOCK_HEIGHT)
        for (size_t left = 0; left < inner.size; left += 4) {
            size_t i = smaller(left, inner.size - 4), end = smaller(top + BLOCK_HEIGHT, outer.size);
            const char *source = from + (ptrdiff_t)i * inner.from;
            for (size_t at = top * size; at <= end * size; at += CACHE_LINE)
                UNROLL(k, 4) PREFETCH(source, (AHEAD + k) * (size_t)inner.from + at);
            for (size_t next = top; next < end; next += 4) {
                size_t l = smaller(next, outer.size - 4);
                transpose_square(size, to + (ptrdiff_t)l * outer.to + i * size, outer.to,
                                 source + l * size, inner.from);
            }
        }
}

void armnorm_transpose(size_t size, char *to, const char *from, struct span outer,
                       struct span inner) {
    if (size == 2) transpose(2, to, from, outer, inner);
    if (size == 4) transpose(4, to, from, outer, inner);
    if (size == 8) transpose(8, to, from, outer, inner);
}
