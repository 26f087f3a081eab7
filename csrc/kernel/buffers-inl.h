/* The apply microkernels take an x of reals or of y's type, parameters of reals, and no epilogue.
 * Any other tile goes through small buffers, a slice at a time. */
#pragma once

enum {
    BATCH_ROWS = 64,               /* the most that a tile has here */
    BUFFERED = 8192 / sizeof(real) /* elements: they stay in L1 beside their x and y */
};

/* Converts one of a tile's arrays to reals in a buffer, which it then stands for. */
NOINLINE void to_buffer(const struct tile *tile, struct array *array, real *buffer) {
    struct tile slice; /* only what a conversion reads is set */
    slice.rows = tile->rows, slice.length = tile->length, slice.gate = (struct array){0};
    slice.x = *array, slice.y = *array = in_buffer(buffer, tile->length);
    run_elementwise(ELEMENTWISE, &slice);
}

INLINE bool must_convert(const struct array *array) { return array->data && array->type != REAL; }

INLINE bool converts_parameters(const struct tile *tile) {
    return must_convert(&tile->weight) || must_convert(&tile->bias);
}

/* Inputs are converted before, and the epilogue runs after, so that neither multiplies the
 * variants. */
NOINLINE void apply_buffered(unsigned flags, const struct tile *tile, struct statistics s) {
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
    struct tile slice;
    for (size_t column = 0, left; (left = tile->length - column); column += slice.length) {
        /* The last slice must have at least a vector. */
        slice_columns(&slice, tile, column,
                      left <= most ? left : smaller(most, left - LANES) / LANES * LANES);
        struct array y = slice.y;
        if (widens) to_buffer(&slice, &slice.x, buffer);
        if (must_convert(&slice.weight)) to_buffer(&slice, &slice.weight, weights);
        if (must_convert(&slice.bias)) to_buffer(&slice, &slice.bias, biases);
        if (epilogue && !in_y) slice.y = in_buffer(buffer, slice.length);
        if (epilogue) slice.beyond_cache = false;
        run_apply(flags, &slice, flags & IN_COLUMNS ? from_row(s, column) : s);
        slice.x = slice.y, slice.y = y;
        if (epilogue) run_map(&slice);
    }
}

/* For a tile whose rows are one part each, or for a panel. */
INLINE void apply_tile(unsigned flags, const struct tile *tile, struct statistics s) {
    assert(tile->rows <= BATCH_ROWS);
    bool direct = tile->x.type == tile->y.type || tile->x.type == REAL;
    if (direct && !converts_parameters(tile) && !has_epilogue(tile))
        return run_apply(flags, tile, s);
    apply_buffered(flags, tile, s);
}
