/* A copy is cut into planes: the axis along which it writes fastest, and the one along which it
 * reads fastest. Within a plane it goes in blocks, so that both sides use whole cache lines. */
#include "runtime/copy.h"

#include <string.h>

enum { BLOCK_WIDTH = 8 }; /* lines that are read at once: they stay in L1, even in one set */

/* Whichever side is strided or swapped goes through a buffer. */
static void convert_line(const struct copy *copy, char *to, const char *from, struct span line) {
    int to_type = unswapped(copy->to_type), from_type = unswapped(copy->from_type);
    ptrdiff_t to_size = (ptrdiff_t)type_size(to_type), from_size = (ptrdiff_t)type_size(from_type);
    bool swap_to = to_type != copy->to_type, swap_from = from_type != copy->from_type;
    bool gathers = swap_from || line.from != from_size, scatters = swap_to || line.to != to_size;
    size_t chunk = gathers || scatters || !is_float(from_type) ? CHUNK : line.size;
    double gathered[CHUNK], converted[CHUNK];
    const struct span once = {.size = 1};
    for (size_t done = 0; done < line.size; done += chunk) {
        size_t count = smaller(line.size - done, chunk);
        const char *source = from + (ptrdiff_t)done * line.from;
        char *target = to + (ptrdiff_t)done * line.to;
        if (gathers)
            armnorm_move((size_t)from_size, swap_from, (char *)gathered, source, once,
                         (struct span){count, from_size, line.from});
        armnorm_convert(to_type, scatters ? (char *)converted : target, from_type,
                        gathers ? (char *)gathered : source, count);
        if (scatters)
            armnorm_move((size_t)to_size, swap_to, target, (char *)converted, once,
                         (struct span){count, line.to, to_size});
    }
}

/* Sorts the spans by `to`, fastest first, and merges those that are one. There are at least two. */
static void simplify(struct copy *copy) {
    struct span *spans = copy->spans;
    size_t count = 0, merged = 0;
    for (size_t i = 0; i < copy->rank; i++) {
        struct span span = spans[i];
        if (span.size == 1) continue;
        size_t place = count++;
        for (; place && reach(spans[place - 1].to) > reach(span.to); place--)
            spans[place] = spans[place - 1];
        spans[place] = span;
    }
    for (size_t i = 0; i < count; i++) {
        struct span *last = merged ? &spans[merged - 1] : NULL;
        if (last && spans[i].to == last->to * (ptrdiff_t)last->size &&
            spans[i].from == last->from * (ptrdiff_t)last->size)
            last->size *= spans[i].size;
        else
            spans[merged++] = spans[i];
    }
    while (merged < 2) spans[merged++] = (struct span){.size = 1};
    copy->rank = merged;
}

static void exchange(struct span *a, struct span *b) {
    struct span first = *a;
    *a = *b;
    *b = first;
}

/* Finds the start of plane or line number `index`, which counts over the spans from `first` on. */
static bool locate(const struct copy *copy, size_t first, size_t index, struct span *offsets) {
    *offsets = (struct span){0};
    for (const struct span *span = copy->spans + first; span < copy->spans + copy->rank; span++) {
        offsets->to += (ptrdiff_t)(index % span->size) * span->to;
        offsets->from += (ptrdiff_t)(index % span->size) * span->from;
        index /= span->size;
    }
    return index == 0;
}

/* Whether a plane can be transposed in 4x4 blocks. */
static bool has_squares(const struct copy *copy, struct span lines, struct span line) {
    ptrdiff_t size = (ptrdiff_t)type_size(copy->to_type);
    return copy->to_type == copy->from_type && size > 1 && line.to == size && lines.from == size &&
           line.size >= 4 && lines.size >= 4;
}

static void copy_block(const struct copy *copy, char *to, const char *from, struct span lines,
                       struct span line) {
    if (has_squares(copy, lines, line))
        armnorm_transpose(type_size(copy->to_type), to, from, lines, line);
    else if (unswapped(copy->to_type) == unswapped(copy->from_type))
        armnorm_move(type_size(copy->to_type), copy->to_type != copy->from_type, to, from, lines,
                     line);
    else
        for (ptrdiff_t l = 0; l < (ptrdiff_t)lines.size; l++)
            convert_line(copy, to + l * lines.to, from + l * lines.from, line);
}

static void copy_planes(struct copy *copy) {
    struct span *line = &copy->spans[0], *lines = &copy->spans[1], at;
    for (struct span *other = lines + 1; other < copy->spans + copy->rank; other++)
        if (reach(other->from) < reach(lines->from)) exchange(other, lines);

    bool whole = has_squares(copy, *lines, *line) ||
                 (copy->to_type == copy->from_type && is_fill(type_size(copy->to_type), *line));
    size_t width = line->size;
    if (!whole && line->size <= SHORT_LINE && lines->size > line->size) {
        exchange(line, lines);
        width = CHUNK;
    } else if (!whole && lines->size > 1 && reach(lines->from) < reach(line->from)) {
        bool converts = unswapped(copy->to_type) != unswapped(copy->from_type);
        width = converts || lines->size <= SHORT_LINE ? CHUNK : BLOCK_WIDTH;
    }
    for (size_t plane = 0; locate(copy, 2, plane, &at); plane++)
        for (size_t done = 0; done < line->size; done += width)
            copy_block(copy, copy->to + at.to + (ptrdiff_t)done * line->to,
                       copy->from + at.from + (ptrdiff_t)done * line->from, *lines,
                       (struct span){smaller(line->size - done, width), line->to, line->from});
}

/* The bytes that the spans before the last one write, if those are adjacent; else 0. */
static size_t packed_size(const struct copy *copy) {
    size_t bytes = type_size(copy->to_type);
    for (size_t i = 0; i < copy->rank - 1; bytes *= copy->spans[i++].size)
        if (copy->spans[i].to != (ptrdiff_t)bytes) return 0;
    return bytes;
}

/* Where the slowest span only repeats the others, they are copied once, and then doubled. */
void armnorm_copy(struct copy *copy) {
    simplify(copy);
    struct span *slowest = &copy->spans[copy->rank - 1];
    size_t once = slowest->from ? 0 : packed_size(copy), all = 0;
    if (once && slowest->to == (ptrdiff_t)once) {
        all = once * slowest->size;
        slowest->size = 1;
    }
    copy_planes(copy);
    for (size_t done = once; done < all; done *= 2)
        memcpy(copy->to + done, copy->to, smaller(done, all - done));
}

bool armnorm_exceeds_float(struct copy *copy) {
    simplify(copy);
    struct span line = copy->spans[0], at;
    bool swap = copy->from_type != FLOAT64, gathers = swap || line.from != sizeof(double);
    size_t chunk = gathers ? CHUNK : line.size;
    double gathered[CHUNK];
    for (size_t index = 0; locate(copy, 1, index, &at); index++)
        for (size_t done = 0; done < line.size; done += chunk) {
            size_t count = smaller(line.size - done, chunk);
            const char *values = copy->from + at.from + (ptrdiff_t)done * line.from;
            if (gathers)
                armnorm_move(sizeof(double), swap, (char *)gathered, values,
                             (struct span){.size = 1},
                             (struct span){count, sizeof(double), line.from});
            if (armnorm_any_exceeds_float(gathers ? (char *)gathered : values, count)) return true;
        }
    return false;
}
