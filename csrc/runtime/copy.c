/* A copy is cut into planes: the axis along which it writes fastest, and the one along which it
 * reads fastest. Within a plane it goes in blocks, so that both sides use whole cache lines. */
#include "runtime/copy.h"

#include <float.h>
#include <math.h>

enum { BLOCK_WIDTH = 8 }; /* lines that are read at once: they stay in L1, even in one set */

/* Whichever side is strided or swapped goes through a buffer. */
static void convert_inner(const struct copy *copy, char *to, const char *from, struct span inner) {
    int to_type = unswapped(copy->to_type), from_type = unswapped(copy->from_type);
    ptrdiff_t to_size = (ptrdiff_t)type_size(to_type), from_size = (ptrdiff_t)type_size(from_type);
    bool swap_to = to_type != copy->to_type, swap_from = from_type != copy->from_type;
    bool gathers = swap_from || inner.from != from_size, scatters = swap_to || inner.to != to_size;
    bool via_double = !is_float(from_type) && read_as(from_type) == FLOAT64 && to_type != FLOAT64;
    size_t chunk = gathers || scatters || via_double ? CHUNK : inner.size;
    double gathered[CHUNK], converted[CHUNK];
    const struct span once = {.size = 1};
    for (size_t done = 0; done < inner.size; done += chunk) {
        size_t count = smaller(inner.size - done, chunk);
        const char *source = from + (ptrdiff_t)done * inner.from;
        char *target = to + (ptrdiff_t)done * inner.to;
        if (gathers)
            armnorm_move((size_t)from_size, swap_from, (char *)gathered, source, once,
                         (struct span){count, from_size, inner.from});
        armnorm_convert(to_type, scatters ? (char *)converted : target, from_type,
                        gathers ? (char *)gathered : source, count);
        if (scatters)
            armnorm_move((size_t)to_size, swap_to, target, (char *)converted, once,
                         (struct span){count, inner.to, to_size});
    }
}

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
static bool has_squares(const struct copy *copy, struct span outer, struct span inner) {
    ptrdiff_t size = (ptrdiff_t)type_size(copy->to_type);
    return copy->to_type == copy->from_type && size > 1 && inner.to == size && outer.from == size &&
           inner.size >= 4 && outer.size >= 4;
}

static void copy_block(const struct copy *copy, char *to, const char *from, struct span outer,
                       struct span inner) {
    if (has_squares(copy, outer, inner))
        armnorm_transpose(type_size(copy->to_type), to, from, outer, inner);
    else if (unswapped(copy->to_type) == unswapped(copy->from_type))
        armnorm_move(type_size(copy->to_type), copy->to_type != copy->from_type, to, from, outer,
                     inner);
    else
        for (ptrdiff_t l = 0; l < (ptrdiff_t)outer.size; l++)
            convert_inner(copy, to + l * outer.to, from + l * outer.from, inner);
}

void armnorm_copy(struct copy *copy) {
    armnorm_simplify(copy);
    struct span *inner = &copy->spans[0], *outer = &copy->spans[1], at;
    for (struct span *other = outer + 1; other < copy->spans + copy->rank; other++)
        if (stride_key(other->from) < stride_key(outer->from)) exchange(other, outer);

    bool whole = has_squares(copy, *outer, *inner) ||
                 (copy->to_type == copy->from_type && is_fill(type_size(copy->to_type), *inner));
    size_t width = inner->size;
    if (!whole && inner->size <= SHORT_INNER && outer->size > inner->size) {
        exchange(inner, outer);
        width = CHUNK;
    } else if (!whole && outer->size > 1 && stride_key(outer->from) < stride_key(inner->from)) {
        bool converts = unswapped(copy->to_type) != unswapped(copy->from_type);
        width = converts || outer->size <= SHORT_INNER ? CHUNK : BLOCK_WIDTH;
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
