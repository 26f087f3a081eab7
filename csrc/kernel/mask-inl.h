/* Which elements of a microtile count, in the microkernels that are MASKED.
 *
 * The two commonest kinds of mask have variants of their own, with BY_BYTES or BY_NAN. The other
 * kinds share one, which tests the kind at each step. */
#pragma once

struct masking {
    struct cursor where;
    size_t size; /* of a value of `where`: 1, 4 or 8; or 0 without one */
    bool repeats, omits_nan;
};

/* The flags for a masked tile. */
INLINE unsigned mask_flags(const struct tile *tile) {
    if (!tile->where.data) return MASKED | BY_NAN;
    return tile->where.type == BOOL && !tile->standardize->omits_nan ? MASKED | BY_BYTES : MASKED;
}

INLINE struct masking masking_at(unsigned flags, const struct tile *tile, size_t row,
                                 size_t column) {
    if (flags & BY_BYTES)
        return (struct masking){cursor_at(&tile->where, row, column), 1, false, false};
    if (flags & BY_NAN || !tile->where.data) return (struct masking){.size = 0};
    size_t size = element_size(tile->where.type);
    return (struct masking){cursor_at(&tile->where, row, column * size),
                            size ? size : tile->standardize->mask_size, !size,
                            tile->standardize->omits_nan};
}

INLINE void next_mask_row(struct masking *at) {
    if (at->size) next_rows(&at->where, 1);
}

INLINE void move_mask_along(struct masking *at, ptrdiff_t columns) {
    if (at->size && !at->repeats) *at->where.at += columns * (ptrdiff_t)at->size;
}

INLINE void load_where(size_t size, struct microtile mt, struct masking *at, lane_mask counted[]) {
    char **from = step_in(&at->where, mt, 0);
    EACH_STEP(i) {
        if (at->repeats || mt.width == 1)
            UNROLL(k, per_step(mt))
                counted[i + k] = (lane_mask){0} - (real_bits)is_nonzero(size, *from);
        else
            load_nonzero(size, *from, per_step(mt), counted + i);
        *from += mt.in_columns ? at->where.stride : at->repeats ? 0 : (ptrdiff_t)(mt.width * size);
    }
}

/* Sets the lanes of x that count, and moves on. A microtile in rows has one row. */
INLINE void load_counted(struct microtile mt, struct masking *at, const vec x[],
                         lane_mask counted[]) {
    assert(mt.in_columns || mt.mr == 1);
    if (at->size == 1)
        load_where(1, mt, at, counted);
    else if (at->size == 4)
        load_where(4, mt, at, counted);
    else if (at->size == 8)
        load_where(8, mt, at, counted);
    else
        EACH_OF_MICROTILE(i) counted[i] = x[i] == x[i];
    if (UNLIKELY(at->omits_nan))
        EACH_OF_MICROTILE(i) counted[i] &= x[i] == x[i];
}

/* A lane that counts is -1, so a sum of lane masks is minus their count. Adding the count to the
 * bits of UNIT_SPACED, and subtracting that power again, makes a real of it. */
INLINE vec count_of(vec sum_of_masks) {
    return (vec)((lane_mask)splat(UNIT_SPACED) - (lane_mask)sum_of_masks) - UNIT_SPACED;
}
