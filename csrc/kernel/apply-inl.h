/* From statistics to y: cuts a tile into what the apply microkernels take. That is an x of reals or
 * of y's type, no epilogue, a row that is one part, and whole vectors only. */
#pragma once

enum {
    BATCH_ROWS = 64,               /* the most that a tile has here */
    BUFFERED = 8192 / sizeof(real) /* elements: they stay in L1 beside their x and y */
};

/* Each row's last vector ends where the row does. It is computed first, since y may be x. */
NOINLINE void apply_with_tails(unsigned flags, const struct tile *tile, struct statistics s) {
    real tails[BATCH_ROWS][LANES];
    struct tile part;
    size_t size = element_size(tile->y.type), start = tile->length - LANES;
    slice_columns(&part, tile, start, LANES);
    part.y = (struct array){(char *)tails, tile->y.type, sizeof *tails};
    part.beyond_cache = false;
    run_apply(flags, &part, s);

    slice_columns(&part, tile, 0, tile->length / LANES * LANES);
    run_apply(flags, &part, s);

    char *y = tile->y.data + start * size;
    for (size_t row = 0; row < part.rows; row++, y += part.y.stride)
        UNROLL(power, 4)
            if (size == 1u << power && size <= sizeof(real)) memcpy(y, tails[row], LANES << power);
}

INLINE void apply_directly(unsigned flags, const struct tile *tile, struct statistics s) {
    size_t length = tile->length;
    if (length % LANES == 0 || flags & IN_COLUMNS)
        run_apply(flags, tile, s);
    else if (length > LANES)
        apply_with_tails(flags, tile, s);
    else
        general_apply_each_row(flags, tile->x.type, tile->y.type, tile, s);
}

/* x is widened before, and the epilogue runs after, so that neither multiplies the variants. */
NOINLINE void apply_in_stages(unsigned flags, const struct tile *tile, struct statistics s) {
    /* A loop of its own would cost ReLU several times its work, so some variants include it. */
    if (tile->activation == ARMNORM_RELU && tile->length % LANES == 0) {
        variant *fused = find_variant(flags | RECTIFIED, tile->x.type, tile->y.type);
        if (fused) return fused(tile, s);
    }
    real buffer[BUFFERED];
    bool epilogue = has_epilogue(tile), widens = tile->x.type != REAL;
    bool in_y = tile->y.type == REAL && !tile->gate.data; /* y may alias the gate */
    size_t width = tile->length, most = in_y && !widens ? 2 * BUFFERED : BUFFERED;
    if (tile->rows * width > most) width = most / tile->rows / LANES * LANES;
    for (size_t column = 0; column < tile->length; column += width) {
        struct tile part;
        slice_columns(&part, tile, column, smaller(tile->length - column, width));
        struct array y = part.y;
        if (widens) to_buffer(&part, &part.x, buffer);
        if (epilogue && !in_y) part.y = in_buffer(buffer, part.length);
        if (epilogue) part.beyond_cache = false;
        apply_directly(flags, &part, flags & IN_COLUMNS ? from_row(s, column) : s);
        part.x = part.y, part.y = y;
        if (epilogue) run_map(&part);
    }
}

/* For a tile whose rows are one part each, or for some lines in columns. */
INLINE void apply_tile(unsigned flags, const struct tile *tile, struct statistics s) {
    assert(tile->rows <= BATCH_ROWS);
    bool direct = tile->x.type == tile->y.type || tile->x.type == REAL;
    if (direct && !has_epilogue(tile))
        apply_directly(flags, tile, s);
    else
        apply_in_stages(flags, tile, s);
}

/* ---- Rows of several parts, such as the channels of a group ---- */

INLINE void repeat(struct statistics to, size_t count, enum statistic which, real value) {
    for (size_t i = 0; i < count; i += LANES)
        store_vec(REAL, (char *)(statistic(to, which) + i), splat(value));
}

INLINE void place(struct array *part, const struct array *whole, size_t row, size_t index) {
    if (whole->data) part->data = row_at(whole, row) + index * element_size(whole->type);
}

/* Columns `from` to `to` of each row. Its parts become rows that have the same statistics. */
NOINLINE void apply_row_by_row(unsigned flags, const struct tile *tile, struct statistics s,
                               size_t from, size_t to) {
    real room[STATISTICS_OF_ROW][BATCH_ROWS];
    struct statistics repeated = {*room, BATCH_ROWS};
    size_t size = tile->length / tile->parts, most = smaller(tile->parts, BATCH_ROWS);
    size_t first = from / size, last = to / size;
    struct tile parts = *tile;
    parts.x.stride = (ptrdiff_t)(size * element_size(tile->x.type));
    parts.y.stride = (ptrdiff_t)(size * element_size(tile->y.type));
    parts.gate.stride = (ptrdiff_t)(size * element_size(tile->gate.type));
    parts.weight.stride = parts.bias.stride = tile->uniform ? sizeof(real) : 0;

    for (size_t row = 0; row < tile->rows; row++) {
        if (flags & SCALED) repeat(repeated, most, SCALE, statistic(s, SCALE)[row]);
        if (flags & SHIFTED) repeat(repeated, most, SHIFT, statistic(s, SHIFT)[row]);
        repeat(repeated, most, CENTRE, statistic(s, CENTRE)[row]);
        repeat(repeated, most, RSTD, statistic(s, RSTD)[row]);
        for (size_t number = first, column = from; column < to; number += parts.rows) {
            parts.length = smaller((number + 1) * size, to) - column;
            parts.rows = parts.length == size ? smaller(last - number, most) : 1;
            size_t parameter = tile->uniform ? number : column - number * size;
            place(&parts.x, &tile->x, row, column), place(&parts.y, &tile->y, row, column);
            place(&parts.gate, &tile->gate, row, column);
            place(&parts.weight, &tile->weight, row, parameter);
            place(&parts.bias, &tile->bias, row, parameter);
            apply_tile(flags, &parts, repeated);
            column += parts.rows * parts.length;
        }
    }
}

/* The other way round takes fewer calls where there are more rows than parts. */
NOINLINE void apply_part_by_part(unsigned flags, const struct tile *tile, struct statistics s) {
    struct tile part = *tile;
    part.length /= tile->parts;
    for (size_t number = 0; number < tile->parts; number++) {
        apply_tile(flags, &part, s);
        skip_elements(&part.x, part.length), skip_elements(&part.y, part.length);
        skip_elements(&part.gate, part.length);
        if (tile->uniform) skip_elements(&part.weight, 1), skip_elements(&part.bias, 1);
    }
}

/* The flags that apply a tile in rows. A missing parameter that is UNIFORM costs no memory, so the
 * rare cases borrow the fullest variant. Subtracting a centre of 0 changes no bit. */
INLINE unsigned apply_flags(const struct tile *tile, unsigned from_fallback) {
    unsigned flags = from_fallback | (tile->operation == LAYER_NORM ? CENTRED : 0) |
                     (tile->weight.data ? WEIGHTED : 0) | (tile->bias.data ? BIASED : 0);
    if (!(flags & AFFINE))
        flags |= flags & SHIFTED ? UNIFORM | AFFINE : 0;
    else if (tile->uniform)
        flags |= UNIFORM | (flags == WEIGHTED ? 0 : CENTRED | AFFINE);
    else if (flags == BIASED)
        flags |= CENTRED;
    return flags | APPLIES;
}
