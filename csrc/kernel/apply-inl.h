/* The apply microkernels: the last stage of matrix_norm_row.c, for any type and flags.
 *
 * A backend that defines HAS_STREAMING gives stream_vec(type, to, v), fence_streams() and
 * STREAM_ALIGNMENT. */
#pragma once

struct applying {
    struct cursor x, y, weight, bias;
    struct terms by;
    vec weights[MICROTILE_VECTORS], biases[ROWS_TOGETHER]; /* if UNIFORM, both are by row */
    struct masking masking;
    vec fill;
    size_t ahead; /* rows, to prefetch */
    bool streams;
};

/* Whether there is such a parameter, with a value for each element. */
INLINE bool by_element(unsigned flags, unsigned parameter) {
    return flags & parameter && !(flags & UNIFORM);
}

/* From x, as it was loaded into z, to y. The parameters are loaded between the operations, where an
 * in-order core would else wait for a result. Rows that are taken together share them. A
 * multiply-add may overwrite its addend, so each row loads the bias anew. Only the last row moves
 * the bias's cursor. */
INLINE void apply_microtile(unsigned flags, enum dtype type, struct microtile mt,
                            struct applying *at, vec z[], vec y[]) {
    if (unpack_and_centre(flags, type, mt, &at->by, z))
        flags &= ~CENTRED;
    else
        unpack_microtile(type, mt, z);
    lane_mask counted[MICROTILE_VECTORS] = {0};
    if (flags & MASKED) load_counted(mt, &at->masking, z, counted);
    EACH_OF_MICROTILE(i)
        y[i] =
            flags & BIASED && flags & UNIFORM ? OPAQUE_VECTOR(at->biases[row_of(mt, i)]) : splat(0);
    if (by_element(flags, BIASED))
        EACH_STEP(i) load_next(REAL, &at->bias, mt, 0, row_of(mt, i) == mt.mr - 1, y + i);
    deviate(flags, mt, &at->by, z);
    if (by_element(flags, WEIGHTED) && (!mt.in_columns || (mt.mr == 1 && at->weight.stride)))
        EACH_STEP(i)
            if (row_of(mt, i) == 0) load_next(REAL, &at->weight, mt, 0, true, at->weights + i);
    if (flags & SHIFTED) subtract(mt, &at->by, SHIFT, z);
    multiply(mt, &at->by, RSTD, z);
    EACH_OF_MICROTILE(i) {
        vec weight = flags & UNIFORM ? at->weights[row_of(mt, i)]
                                     : at->weights[mt.mr == 1 ? i : i % per_step(mt)];
        y[i] = (flags & AFFINE) == AFFINE ? multiply_add(z[i], weight, y[i])
               : flags & WEIGHTED         ? z[i] * weight
               : flags & BIASED           ? z[i] + y[i]
                                          : z[i];
    }
    /* Without the barrier, clang takes a loop's last vectors through the formula one at a time. */
    if (mt.in_columns)
        EACH_OF_MICROTILE(i) y[i] = OPAQUE_VECTOR(y[i]);
    if (flags & RECTIFIED)
        EACH_OF_MICROTILE(i) y[i] = positive_part(y[i]);
    if (flags & MASKED)
        EACH_OF_MICROTILE(i) y[i] = fill_uncounted(y[i], counted[i], at->fill);
}

INLINE void next_uniform(unsigned flags, size_t mr, struct applying *at) {
    if (!(flags & UNIFORM)) return;
    UNROLL(r, mr) {
        load(REAL, at->weight.next, 0, 1, at->weights + r), next_rows(&at->weight, 1);
        if (flags & BIASED)
            load(REAL, at->bias.next, 0, 1, at->biases + r), next_rows(&at->bias, 1);
    }
}

/* The second half is loaded while the first one's last results are on their way. */
INLINE void apply_steps(unsigned flags, enum dtype x_type, enum dtype y_type, struct microtile mt,
                        struct applying *at) {
    vec z[MICROTILE_VECTORS] = {0}, y[MICROTILE_VECTORS];
    load_microtile(x_type, &at->x, half_of(mt, 0), z);
    if (mt.in_columns) next_uniform(flags, mt.mr, at);
    UNROLL(half, halves_of(mt)) {
        apply_microtile(flags, x_type, half_of(mt, half), at, z, y);
        if (half + 1 < halves_of(mt)) load_microtile(x_type, &at->x, half_of(mt, 1), z);
#ifdef HAS_STREAMING
        if (flags & BEYOND_CACHE && mt.width == STEP) prefetch_step(x_type, &at->x, 1, at->ahead);
        if (flags & BEYOND_CACHE && at->streams) {
            EACH_OF_MICROTILE(i)
                stream_vec(y_type, *at->y.at, y[i]), move_along(&at->y, y_type, 1, LANES);
            continue;
        }
#endif
        store_microtile(y_type, &at->y, half_of(mt, half), y);
    }
    if (!mt.in_columns) move_along(&at->x, x_type, mt.mr, 0);
}

/* A UNIFORM parameter that is missing has one value, which changes no bit. */
INLINE void begin_applying(unsigned flags, const struct tile *tile, size_t row, size_t column,
                           enum dtype x_type, enum dtype y_type, struct applying *at) {
    static const real one = 1, zero = -0.0f;
    size_t offset = flags & UNIFORM ? 0 : column * sizeof(real);
    at->x = cursor_at(&tile->x, row, column * element_size(x_type));
    at->y = cursor_at(&tile->y, row, column * element_size(y_type));
    at->weight.next = (char *)&one, at->bias.next = (char *)&zero;
    if (by_element(flags, WEIGHTED) || tile->weight.data)
        at->weight = cursor_at(&tile->weight, row, offset);
    if (by_element(flags, BIASED) || tile->bias.data)
        at->bias = cursor_at(&tile->bias, row, offset);
    if (flags & MASKED) {
        at->masking = masking_at(flags, tile, row, column);
        at->fill = splat((real)tile->standardize->fill);
    }
}

INLINE bool may_go_together(unsigned flags, const struct tile *tile) {
    return flags & UNIFORM || !(flags & AFFINE) || shares_parameters(tile);
}

/* ---- In rows ---- */

/* A row's last vector ends where the row does. Its x is copied first, since y may be x. */
INLINE void apply_along(unsigned flags, enum dtype x_type, enum dtype y_type, struct microtile loop,
                        size_t length, struct applying *at) {
    size_t mr = loop.mr, iteration = loop.steps / mr * STEP, size = element_size(x_type);
    vec last[ROWS_TOGETHER];
    if (UNLIKELY(length % LANES))
        UNROLL(r, mr) {
            const char *tail = at->x.at[r] + (length - LANES) * size;
            if (x_type == REAL) last[r] = load_vec(REAL, tail);
            if (x_type != REAL) memcpy(&last[r], tail, LANES * size);
        }
    for (size_t left = length / iteration; left; left--)
        apply_steps(flags, x_type, y_type, loop, at);
    if (length % iteration == 0) return;
    if (length % iteration >= STEP) apply_steps(flags, x_type, y_type, in_rows(1, 1, STEP), at);
    for (ptrdiff_t left = length % STEP; left > 0; left -= LANES) {
        if (UNLIKELY(left < LANES)) {
            UNROLL(r, mr) at->x.at[r] = (char *)&last[r];
            move_along(&at->y, y_type, mr, left - LANES);
            if (by_element(flags, WEIGHTED)) move_along(&at->weight, REAL, 1, left - LANES);
            if (by_element(flags, BIASED)) move_along(&at->bias, REAL, 1, left - LANES);
            if (flags & MASKED) move_mask_along(&at->masking, left - LANES);
        }
        apply_steps(flags, x_type, y_type, in_rows(mr, mr, LANES), at);
    }
}

/* Rows `from` to `to` of a tile. */
INLINE void apply_range(unsigned flags, enum dtype x_type, enum dtype y_type, struct microtile loop,
                        const struct tile *tile, size_t from, size_t to, struct statistics s) {
    if (from == to) return;
    size_t length = tile->length;
    struct applying at = {0};
    begin_applying(flags, tile, from, 0, x_type, y_type, &at);
    if (flags & CENTRED && loop.mr > 1) at.by.ones = OPAQUE_VECTOR(splat(1));
    /* With HAS_STREAMING, apply prefetches too, or it and the sums would take turns at memory.
     * Writing around the cache saves reading y first. All of y must be written so, since a cache
     * line that takes both kinds of store is very slow. */
    at.ahead = 3 * tile->rows;
#ifdef HAS_STREAMING
    at.streams = tile->x.data != tile->y.data && length % LANES == 0 &&
                 ((uintptr_t)tile->y.data | (uintptr_t)tile->y.stride) % STREAM_ALIGNMENT == 0;
#endif
    for (size_t row = from; row < to; row += loop.mr) {
        next_rows(&at.x, loop.mr), next_rows(&at.y, loop.mr);
        next_uniform(flags, loop.mr, &at);
        if (by_element(flags, WEIGHTED)) next_rows(&at.weight, 1);
        if (by_element(flags, BIASED)) next_rows(&at.bias, 1);
        if (flags & MASKED) next_mask_row(&at.masking);
        load_terms(flags, loop, from_row(s, row), &at.by);
        apply_along(flags, x_type, y_type, loop, length, &at);
    }
}

MICROKERNEL(apply_rows) {
    /* The loop for four rows gains about a tenth and is most of the code, so rarer variants go
     * without. */
    unsigned terms = flags & ~APPLIES;
    bool common = terms == (CENTRED | AFFINE) || (terms & ~(UNIFORM | WEIGHTED)) == 0 ||
                  (x_type == REAL && y_type == REAL && terms != (CENTRED | BIASED));
    size_t rows = tile->rows;
    size_t bulk = together > 1 && common && !(flags & MASKED) && may_go_together(flags, tile)
                      ? rows - rows % together
                      : 0;
    struct microtile all = in_rows(together, together, STEP),
                     one = in_rows(1, smaller(together, 2), STEP);
    assert(tile->length >= LANES);
#ifdef HAS_STREAMING
    if (x_type == y_type && IS_SPECIALISED(y_type) && UNLIKELY(tile->beyond_cache))
        return apply_range(flags | BEYOND_CACHE, x_type, y_type, one, tile, 0, rows, statistics);
    flags &= ~BEYOND_CACHE; /* for the unspecialised copy, whose flags are not constants */
#endif
    apply_range(flags, x_type, y_type, all, tile, 0, bulk, statistics);
    apply_range(flags, x_type, y_type, one, tile, bulk, rows, statistics);
}

/* ---- In columns, as in sum-inl.h ---- */

INLINE void apply_down(size_t lane, size_t width, unsigned flags, enum dtype x_type,
                       enum dtype y_type, size_t together, const struct tile *panel,
                       struct statistics s) {
    struct applying at = {0};
    size_t left = panel->lines, mr = flags & UNIFORM ? smaller(together, 2) : together;
    begin_applying(flags, panel, 0, lane, x_type, y_type, &at);
    load_terms(flags, in_columns(1, width), from_row(s, lane), &at.by);
    if (by_element(flags, WEIGHTED)) load(REAL, at.weight.next, 0, width, at.weights);
    if (mr > 1 && x_type == REAL && width == STEP && may_go_together(flags, panel))
        for (; left >= mr; left -= mr)
            apply_steps(flags, x_type, y_type, in_columns(mr, STEP), &at);
    for (; left; left--) apply_steps(flags, x_type, y_type, in_columns(1, width), &at);
}

MICROKERNEL(apply_columns) {
    const struct tile panel = *tile; /* a copy that no store can alias */
    IN_STEPS(panel.lanes, apply_down, flags, x_type, y_type, together, &panel, statistics);
}
