/* Gathering a scattered mask, a piece at a time, so that it is never copied as a whole. */
#include "runtime/plan.h"

void armnorm_describe_mask(const struct plan *plan, const char *where, size_t rows,
                           struct copy *copy) {
    /* The tile's elements are numbered row by row, and in columns line by line. So in columns the
     * rows' axis comes after the lines' axes, and `place` is an axis's position in that order. */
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

/* Gathers some lines of `inner.size` elements. A broadcast value is written a word or two at a
 * time, and the next line overwrites the excess. */
INLINE void gather_lines(size_t size, char *to, const char *from, struct span outer,
                         struct span inner) {
    typedef uint64_t two_words __attribute__((vector_size(MASK_SLACK))) UNALIGNED;
#define EACH_LINE for (size_t left = outer.size; left; left--, from += outer.from, to += inner.size)
#define REPEATED_BYTE (size == 1 ? (uint8_t)*from : is_nonzero(size, from)) * (UINT64_MAX / 255)
    if (!inner.from && inner.size <= sizeof(uint64_t)) {
#pragma GCC unroll 4
        EACH_LINE memcpy(to, &(uint64_t){REPEATED_BYTE}, sizeof(uint64_t));
    } else if (!inner.from) {
        EACH_LINE {
            two_words value = (two_words){0} + REPEATED_BYTE;
            size_t i = 0;
            do *(two_words *)(to + i) = value;
            while ((i += sizeof value) < inner.size);
        }
    } else if (size == 1 && inner.from == 1) {
        armnorm_move(1, false, to, from,
                     (struct span){outer.size, (ptrdiff_t)inner.size, outer.from}, inner);
    } else {
        EACH_LINE
        for (size_t i = 0; i < inner.size; i++)
            to[i] = is_nonzero(size, from + (ptrdiff_t)i * inner.from);
    }
}

/* Each turn takes a part of one line, or whole lines of one plane. */
INLINE void gather_sized(size_t size, const struct copy *copy, size_t first, size_t count,
                         char *to) {
    while (count) {
        struct span inner = copy->spans[0], outer = copy->spans[1], at;
        size_t line = first / inner.size, skipped = first % inner.size;
        locate(copy, 1, line, &at);
        if (skipped || count < inner.size)
            outer.size = 1, inner.size = smaller(inner.size - skipped, count);
        else
            outer.size = smaller(outer.size - line % outer.size, count / inner.size);
        gather_lines(size, to, copy->from + at.from + (ptrdiff_t)skipped * inner.from, outer,
                     inner);
        size_t done = outer.size * inner.size;
        first += done, count -= done, to += done;
    }
}

void armnorm_gather_mask(const void *described, size_t first, size_t count, char *to) {
    const struct copy *copy = described;
    UNROLL(power, 4)
        if (type_size(copy->from_type) == 1u << power)
            gather_sized(1u << power, copy, first, count, to);
}
