/* From statistics to y: cuts a tile into what the apply microkernels take. That is an x of reals or
 * of y's type, parameters of reals, no epilogue, and a row that is one part. */
#pragma once

enum {
    BATCH_ROWS = 64,               /* the most that a tile has here */
    BUFFERED = 8192 / sizeof(real) /* elements: they stay in L1 beside their x and y */
};

/* Rows of reals, one after the other in a buffer. */
INLINE struct array in_buffer(real *buffer, size_t length) {
    return (struct array){(char *)buffer, REAL, (ptrdiff_t)(length * sizeof(real))};
}

/* Converts one of a tile's arrays to reals in a buffer, which it then stands for. */
NOINLINE void to_buffer(const struct tile *tile, struct array *array, real *buffer) {
    struct tile part; /* only what a conversion reads is set */
    part.rows = tile->rows, part.length = tile->length, part.gate = (struct array){0};
    part.x = *array, part.y = *array = in_buffer(buffer, tile->length);
    run_elementwise(ELEMENTWISE, &part);
}

INLINE bool must_convert(const struct array *array) { return array->data && array->type != REAL; }

INLINE bool converts_parameters(const struct tile *tile) {
    return must_convert(&tile->weight) || must_convert(&tile->bias);
}

/* Inputs are converted before, and the epilogue runs after, so that neither multiplies the
 * variants. */
NOINLINE void apply_in_stages(unsigned flags, const struct tile *tile, struct statistics s) {
    /* A loop of its own would cost ReLU several times its work, so some variants include it. */
    if (tile->activation == ARMNORM_RELU && !converts_parameters(tile)) {
        variant *fused = find_variant(flags | RECTIFIED, tile->x.type, tile->y.type);
        if (fused) return fused(tile, s);
    }
    real buffer[BUFFERED], weights[BUFFERED / 2], biases[BUFFERED / 2];
    bool epilogue = has_epilogue(tile), widens = must_convert(&tile->x);
    bool in_y = tile->y.type == REAL && !tile->gate.data; /* y may alias the gate */
    size_t elements = converts_parameters(tile) ? BUFFERED / 2
                      : in_y && !widens         ? 2 * BUFFERED
                                                : BUFFERED;
    size_t most = elements / tile->rows;
    struct tile part;
    for (size_t column = 0, left; (left = tile->length - column); column += part.length) {
        /* The last part must have at least a vector. */
        slice_columns(&part, tile, column,
                      left <= most ? left : smaller(most, left - LANES) / LANES * LANES);
        struct array y = part.y;
        if (widens) to_buffer(&part, &part.x, buffer);
        if (must_convert(&part.weight)) to_buffer(&part, &part.weight, weights);
        if (must_convert(&part.bias)) to_buffer(&part, &part.bias, biases);
        if (epilogue && !in_y) part.y = in_buffer(buffer, part.length);
        if (epilogue) part.beyond_cache = false;
        run_apply(flags, &part, flags & IN_COLUMNS ? from_row(s, column) : s);
        part.x = part.y, part.y = y;
        if (epilogue) run_map(&part);
    }
}

/* For a tile whose rows are one part each, or for some lines in columns. */
INLINE void apply_tile(unsigned flags, const struct tile *tile, struct statistics s) {
    assert(tile->rows <= BATCH_ROWS);
    bool direct = tile->x.type == tile->y.type || tile->x.type == REAL;
    if (direct && !converts_parameters(tile) && !has_epilogue(tile))
        return run_apply(flags, tile, s);
    apply_in_stages(flags, tile, s);
}

/* ---- Rows of several parts, such as the channels of a group ---- */

/* Makes rows of one row's parts. */
INLINE void split_row(struct tile *row) {
    row->rows = larger(row->parts, 1), row->length /= row->rows;
    UNROLL(role, ROLES)
        row->arrays[role].stride = BIT(role) & VALUES
                                       ? row->length * element_size(row->arrays[role].type)
                                       : row->uniform * sizeof(real);
}

/* Applies one row's statistics to the parts that split_row has made of it. It modifies `parts`. */
NOINLINE void apply_split_row(unsigned flags, struct tile *parts, struct statistics s) {
    real room[STATISTICS_OF_ROW][BATCH_ROWS];
    size_t left = parts->rows;
    EACH_TERM(which)
        for (size_t i = 0; i < smaller(left, BATCH_ROWS); i += LANES)
            store_vec(REAL, (char *)(room[which] + i), splat(*statistic(s, which)));
    for (;; skip_rows(parts, BATCH_ROWS)) {
        parts->rows = smaller(left, BATCH_ROWS);
        apply_tile(flags, parts, (struct statistics){*room, BATCH_ROWS});
        if (!(left -= parts->rows)) return;
    }
}

NOINLINE void apply_row_by_row(unsigned flags, const struct tile *tile, struct statistics s) {
    struct tile parts = *tile;
    split_row(&parts);
    for (size_t row = 0; row < tile->rows; row++) {
        UNROLL(role, ROLES)
            if (BIT(role) & (BIT(X) | BIT(Y) | BIT(GATE) | PARAMETERS) && tile->arrays[role].data)
                parts.arrays[role].data = row_at(&tile->arrays[role], row);
        parts.rows = tile->parts;
        apply_split_row(flags, &parts, from_row(s, row));
    }
}

/* One part of every row at a time takes fewer calls where rows outnumber parts. */
NOINLINE void apply_part_by_part(unsigned flags, const struct tile *tile, struct statistics s) {
    struct tile part = *tile;
    part.length /= tile->parts;
    for (size_t number = 0; number < tile->parts; number++) {
        apply_tile(flags, &part, s);
        skip_elements(&part, BIT(X) | BIT(Y) | BIT(GATE), part.length);
        if (tile->uniform) skip_elements(&part, PARAMETERS, 1);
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
