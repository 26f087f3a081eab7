/* A copy is cut into planes: the axis along which it writes fastest, and the one along which it
 * reads fastest. Within a plane it goes in blocks, so that both sides use whole cache lines. */
#include "runtime/copy.h"

#include <float.h>
#include <math.h>

enum { BLOCK_WIDTH = 8 }; /* lines that are read at once: they stay in L1, even in one set */

void armnorm_simplify(struct copy *copy) {
    struct span *spans = copy->spans;
    size_t count = 0, merged = 0;
    for (size_t i = 0; i < copy->rank; i++) {
        struct span span = spans[i];
        if (span.size == 1) continue;
        size_t place = count++;
        for (; place && stride_key(spans[place - 1].to) > stride_key(span.to); place--)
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

/* Whether a plane can be transposed in 4x4 blocks. */
static bool has_squares(size_t size, struct span outer, struct span inner) {
    return size > 1 && inner.to == (ptrdiff_t)size && outer.from == (ptrdiff_t)size &&
           inner.size >= 4 && outer.size >= 4;
}

/* The two types differ at most in their byte order. */
static void move_block(int to_type, char *to, int from_type, const char *from, struct span outer,
                       struct span inner) {
    size_t size = type_size(to_type);
    if (to_type == from_type && has_squares(size, outer, inner))
        armnorm_transpose(size, to, from, outer, inner);
    else
        armnorm_move(size, to_type != from_type, to, from, outer, inner);
}

/* Converts up to CHUNK elements in one call. A side that is not one run goes through a buffer. */
static void convert_chunk(const struct copy *copy, char *to, const char *from, struct span outer,
                          struct span inner) {
    int to_type = unswapped(copy->to_type), from_type = unswapped(copy->from_type);
    ptrdiff_t to_size = (ptrdiff_t)type_size(to_type), from_size = (ptrdiff_t)type_size(from_type);
    ptrdiff_t width = (ptrdiff_t)inner.size;
    bool gathers = from_type != copy->from_type || inner.from != from_size ||
                   (outer.size > 1 && outer.from != width * from_size);
    bool scatters = to_type != copy->to_type || inner.to != to_size ||
                    (outer.size > 1 && outer.to != width * to_size);
    double gathered[CHUNK], converted[CHUNK];
    if (gathers)
        move_block(from_type, (char *)gathered, copy->from_type, from,
                   (struct span){outer.size, width * from_size, outer.from},
                   (struct span){inner.size, from_size, inner.from});
    armnorm_convert(to_type, scatters ? (char *)converted : to, from_type,
                    gathers ? (char *)gathered : from, outer.size * inner.size);
    if (scatters)
        move_block(copy->to_type, to, to_type, (char *)converted,
                   (struct span){outer.size, outer.to, width * to_size},
                   (struct span){inner.size, inner.to, to_size});
}

/* Short lines are converted several at a time, since a call costs as much as a hundred elements. */
static void convert_block(const struct copy *copy, char *to, const char *from, struct span outer,
                          struct span inner) {
    size_t width = smaller(inner.size, CHUNK), lines = width > CHUNK / 8 ? 1 : CHUNK / width;
    for (size_t line = 0; line < outer.size; line += lines)
        for (size_t i = 0; i < inner.size; i += width)
            convert_chunk(copy, to + (ptrdiff_t)line * outer.to + (ptrdiff_t)i * inner.to,
                          from + (ptrdiff_t)line * outer.from + (ptrdiff_t)i * inner.from,
                          (struct span){smaller(outer.size - line, lines), outer.to, outer.from},
                          (struct span){smaller(inner.size - i, width), inner.to, inner.from});
}

static void copy_block(const struct copy *copy, char *to, const char *from, struct span outer,
                       struct span inner) {
    if (unswapped(copy->to_type) == unswapped(copy->from_type))
        move_block(copy->to_type, to, copy->from_type, from, outer, inner);
    else
        convert_block(copy, to, from, outer, inner);
}

void armnorm_copy(struct copy *copy) {
    armnorm_simplify(copy);
    struct span *inner = &copy->spans[0], *outer = &copy->spans[1], at;
    for (struct span *other = outer + 1; other < copy->spans + copy->rank; other++)
        if (stride_key(other->from) < stride_key(outer->from)) exchange(other, outer);

    /* Whether the lines move well as they are. They are gathered in the type that they come in. */
    size_t size = type_size(copy->from_type);
    struct span line = *inner;
    bool converts = unswapped(copy->to_type) != unswapped(copy->from_type);
    if (converts) line.to = (ptrdiff_t)size;
    bool swaps = converts ? copy->from_type & ARMNORM_SWAPPED : copy->to_type != copy->from_type;
    bool whole = !swaps && ((!converts && has_squares(size, *outer, line)) || is_fill(size, line) ||
                            is_plain_line(size, line));
    size_t width = inner->size;
    if (!whole && inner->size <= SHORT_INNER && outer->size > inner->size) {
        exchange(inner, outer);
        width = CHUNK;
    } else if (!whole && outer->size > 1 && stride_key(outer->from) < stride_key(inner->from)) {
        width = outer->size <= SHORT_INNER ? CHUNK : converts ? 4 * BLOCK_WIDTH : BLOCK_WIDTH;
    }
    for (size_t plane = 0; locate(copy, 2, plane, &at); plane++)
        for (size_t done = 0; done < inner->size; done += width)
            copy_block(copy, copy->to + at.to + (ptrdiff_t)done * inner->to,
                       copy->from + at.from + (ptrdiff_t)done * inner->from, *outer,
                       (struct span){smaller(inner->size - done, width), inner->to, inner->from});
}

/* A quick look at the high words clears nearly every line of adjacent doubles. */
static bool is_within_float(const char *values, size_t count) {
    enum { BINADE = 1 << 21, LOWEST = (1023 - 126) * BINADE }; /* with the sign shifted out */
    words beyond = {0};
#pragma GCC unroll 4
    for (size_t i = 0; i < count / 4; i++) {
        words a = ((const words *)values)[2 * i], b = ((const words *)values)[2 * i + 1];
        words magnitude = PICK(a, b, 1, 3, 5, 7) << 1;
        beyond |= (words)(magnitude - LOWEST >= 253 * BINADE) & magnitude;
    }
    return !(beyond[0] | beyond[1] | beyond[2] | beyond[3]);
}

/* A value whose high word is 0 is too small to matter to any result. */
bool armnorm_exceeds_float(struct copy *copy) {
    armnorm_simplify(copy);
    struct span inner = copy->spans[0], at;
    bool swap = copy->from_type != FLOAT64, adjacent = !swap && inner.from == sizeof(double);
    for (size_t index = 0; locate(copy, 1, index, &at); index++) {
        const char *values = copy->from + at.from;
        size_t i = adjacent && is_within_float(values, inner.size) ? inner.size / 4 * 4 : 0;
        for (double value; i < inner.size; i++) {
            move_one(sizeof value, swap, (char *)&value, values + (ptrdiff_t)i * inner.from);
            value = fabs(value);
            if (value >= 0x1p-1042 && value < INFINITY && (value < FLT_MIN || value > FLT_MAX))
                return true;
        }
    }
    return false;
}
