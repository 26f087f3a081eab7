/* Gathering a scattered mask, a piece at a time, so that it is never copied as a whole. */
#include "runtime/plan.h"

void armnorm_describe_mask(const struct plan *plan, const char *where, size_t rows,
                           struct copy *copy) {
    /* The tile's elements are numbered row by row, and in columns line by line. */
    size_t before_rows = plan->in_columns ? plan->group_axis : plan->rows_axis + 1, count = 1;
    copy->from = where, copy->from_type = plan->types[WHERE], copy->rank = 0;
    for (size_t place = plan->rank; place-- > plan->rows_axis;) {
        size_t a = place >= before_rows       ? place
                   : place + 1 == before_rows ? plan->rows_axis
                                              : place + 1;
        size_t size = a == plan->rows_axis ? rows : plan->axes[a].size;
        copy->spans[copy->rank++] =
            (struct span){size, (ptrdiff_t)count, plan->axes[a].strides[WHERE]};
        count *= size;
    }
    armnorm_simplify(copy);
}

/* A broadcast value is written MASK_SLACK bytes at a time, and the next line overwrites the excess.
 */
INLINE void gather_line(size_t size, char *to, const char *from, ptrdiff_t stride, size_t count) {
    typedef char bytes __attribute__((vector_size(MASK_SLACK))) UNALIGNED;
    if (!stride) {
        bytes value = (bytes){0} + (char)(size == 1 ? *from : is_nonzero(size, from));
        char *end = to + count;
        do *(bytes *)to = value;
        while ((to += sizeof value) < end);
    } else if (size == 1 && stride == 1 && count > SHORT_INNER) {
        memcpy(to, from, count);
    } else {
#pragma GCC unroll 4
        for (size_t i = 0; i < count; i++, from += stride) to[i] = is_nonzero(size, from);
    }
}

INLINE void gather_sized(size_t size, const struct copy *copy, size_t first, size_t count,
                         char *to) {
    struct span inner = copy->spans[0], outer = copy->spans[1], at;
    size_t line = first / inner.size, skipped = first % inner.size;
    while (count) {
        locate(copy, 1, line, &at);
        const char *from = copy->from + at.from;
        size_t lines = outer.size - line % outer.size;
        for (line += lines; lines && count; lines--, from += outer.from, skipped = 0) {
            size_t length = smaller(inner.size - skipped, count);
            gather_line(size, to, from + (ptrdiff_t)skipped * inner.from, inner.from, length);
            to += length, count -= length;
        }
    }
}

void armnorm_gather_mask(const void *described, size_t first, size_t count, char *to) {
    const struct copy *copy = described;
    UNROLL(power, 4)
        if (type_size(copy->from_type) == 1u << power)
            gather_sized(1u << power, copy, first, count, to);
}
