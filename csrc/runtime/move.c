/* Moves, fills and transposes, for the strided copy. */
#include "runtime/copy.h"

INLINE void move_sized(size_t size, bool swap, char *to, const char *from, struct span lines,
                       struct span line) {
    for (ptrdiff_t l = 0; l < (ptrdiff_t)lines.size; l++) {
        char *line_to = to + l * lines.to;
        const char *line_from = from + l * lines.from;
#pragma GCC unroll 4
        for (ptrdiff_t i = 0; i < (ptrdiff_t)line.size; i++)
            move_one(size, swap, line_to + i * line.to, line_from + i * line.from);
    }
}

/* Each line is one element over and over, as a broadcast parameter's are. */
INLINE void fill(size_t size, char *to, const char *from, struct span lines, size_t bytes) {
    for (size_t l = 0; l < lines.size; l++, to += lines.to, from += lines.from) {
        uint32_t pair[2];
        for (size_t at = 0; at < sizeof pair; at += size) memcpy((char *)pair + at, from, size);
        words pattern = {pair[0], pair[1], pair[0], pair[1]};
#pragma GCC unroll 4
        for (size_t at = 0; at < bytes - sizeof pattern; at += sizeof pattern)
            *(words *)(to + at) = pattern;
        *(words *)(to + bytes - sizeof pattern) = pattern;
    }
}

INLINE void move_either_way(size_t size, bool swap, char *to, const char *from, struct span lines,
                            struct span line) {
    if (swap)
        move_sized(size, true, to, from, lines, line);
    else if (is_fill(size, line))
        fill(size, to, from, lines, line.size * size);
    else
        move_sized(size, false, to, from, lines, line);
}

void armnorm_move(size_t size, bool swap, char *to, const char *from, struct span lines,
                  struct span line) {
    if (!swap && line.to == (ptrdiff_t)size && line.from == line.to && line.size > SHORT_LINE)
        for (ptrdiff_t l = 0; l < (ptrdiff_t)lines.size; l++)
            memmove(to + l * lines.to, from + l * lines.from, line.size * size);
    else if (size == 1)
        move_sized(1, false, to, from, lines, line);
    else if (size == 2)
        move_either_way(2, swap, to, from, lines, line);
    else if (size == 4)
        move_either_way(4, swap, to, from, lines, line);
    else
        move_either_way(8, swap, to, from, lines, line);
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

/* Reads four of the source's lines to their end before the next four, since their stride is often a
 * power of two, which puts them all in one cache set. No hardware prefetcher follows such short
 * runs, so it asks for the lines to come. */
INLINE void transpose(size_t size, char *to, const char *from, struct span lines,
                      struct span line) {
    enum { AHEAD = 8 };
    for (ptrdiff_t i = 0; i < (ptrdiff_t)line.size; i += 4) {
        const char *source = from + i * line.from;
        for (size_t at = 0; at <= lines.size * size; at += CACHE_LINE)
#pragma GCC unroll 4
            for (ptrdiff_t k = AHEAD; k < AHEAD + 4; k++)
                __builtin_prefetch(
                    (const void *)((uintptr_t)source + (uintptr_t)(k * line.from) + at), 0, 2);
        for (ptrdiff_t l = 0; l < (ptrdiff_t)lines.size; l += 4)
            transpose_square(size, to + l * lines.to + i * (ptrdiff_t)size, lines.to,
                             source + l * (ptrdiff_t)size, line.from);
    }
}

/* The last squares overlap those before them, rather than leave an edge. */
void armnorm_transpose(size_t size, char *to, const char *from, struct span lines,
                       struct span line) {
    enum { BLOCK_HEIGHT = 64 }; /* lines that are written at once, and must stay in L1 */
    for (size_t l = 0, height; l < lines.size; l += height) {
        l = smaller(l, lines.size - 4);
        height = smaller(lines.size - l, BLOCK_HEIGHT) / 4 * 4;
        for (size_t i = 0, width; i < line.size; i += width) {
            i = smaller(i, line.size - 4);
            width = (line.size - i) / 4 * 4;
            char *corner = to + (ptrdiff_t)l * lines.to + i * size;
            const char *source = from + (ptrdiff_t)i * line.from + l * size;
            struct span tall = {height, lines.to, 0}, wide = {width, 0, line.from};
            if (size == 2) transpose(2, corner, source, tall, wide);
            if (size == 4) transpose(4, corner, source, tall, wide);
            if (size == 8) transpose(8, corner, source, tall, wide);
        }
    }
}
