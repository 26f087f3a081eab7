/* The tiles that the microkernels do not take as they are go through small buffers, a slice at a
 * time. That keeps integers, scattered masks and epilogues from multiplying the variants. */
#pragma once

enum {
    BATCH_ROWS = 64,               /* the most that a tile has here */
    BUFFERED = 8192 / sizeof(real) /* elements: they stay in L1 beside their x and y */
};

#define LINE_ALIGNED _Alignas(CACHE_LINE) /* so that no vector of a buffer spans two lines */

/* Converts one of a tile's arrays to reals in `to`, which then takes its place. */
NOINLINE void convert_array(const struct tile *tile, struct array *array, struct array to) {
    struct tile slice; /* only what a conversion reads is set */
    slice.rows = tile->rows, slice.length = tile->length;
    slice.x = *array, slice.y = *array = to;
    run_elementwise(ELEMENTWISE, &slice);
}

INLINE void to_buffer(const struct tile *tile, struct array *array, real *buffer) {
    convert_array(tile, array, in_buffer(buffer, tile->length));
}

/* Whether y can hold reals on their way. With a gate it cannot, since y may be the gate itself. */
INLINE bool is_y_a_buffer(const struct tile *tile) {
    return tile->y.type == REAL && !tile->gate.data;
}

/* Gathers a tile's scattered mask into a buffer, which then takes its place. */
NOINLINE void gather_mask(struct tile *tile, char *buffer) {
    const struct standardize *options = tile->standardize;
    size_t rows = tile->rows, length = tile->length, stride = (size_t)tile->where.stride;
    size_t first = (uintptr_t)tile->where.data - MASK_INDEX_BASE;
    if (stride == length) length *= rows, rows = 1;
    for (size_t row = 0; row < rows; row++)
        options->gather(options->context, first + row * stride, length, buffer + row * length);
    tile->where = (struct array){buffer, BOOL, (ptrdiff_t)tile->length};
    tile->scattered = false;
}

/* The last slice of a row must have at least a vector. */
INLINE void next_slice(struct tile *slice, const struct tile *tile, size_t column, size_t most) {
    size_t left = tile->length - column;
    slice_columns(slice, tile, column,
                  left <= most ? left : smaller(most, left - LANES) / LANES * LANES);
}

/* ---- The sums ---- */

/* Only the kernels in float have variants that sum a narrower type, and those take no mask. */
INLINE bool sums_converted_x(const struct tile *tile) {
    enum dtype type = tile->x.type;
    return type != REAL && (is_integer(type) || REAL == FLOAT64 || tile->masked);
}

/* Converting x once, into y, is cheaper than doing it for each pass. */
INLINE bool converts_into_y(const struct tile *tile) {
    return sums_converted_x(tile) && is_y_a_buffer(tile);
}

/* The variant that takes a tile's wide integers as they are, if it has those and there is one. */
INLINE variant *integer_variant(unsigned flags, const struct tile *tile) {
    if (!LOADS_INTEGERS(tile->x.type) || tile->masked || has_epilogue(tile)) return NULL;
    return find_variant(flags, tile->x.type, tile->y.type);
}

/* A slice that needs either buffer has at most BUFFERED elements. This modifies the slice. */
NOINLINE void sum_slice(unsigned flags, struct tile *slice, struct statistics s) {
    LINE_ALIGNED real buffer[BUFFERED];
    char mask_buffer[BUFFERED + MASK_SLACK];
    if (sums_converted_x(slice)) to_buffer(slice, &slice->x, buffer), slice->beyond_cache = false;
    if (slice->scattered) gather_mask(slice, mask_buffer);
    run_sums(slice->masked ? flags | mask_flags(slice) : flags, slice, s);
}

/* The microkernel takes the row's blocks as rows. Their sums are then added as it would add them,
 * so the bits are those of the whole row. */
INLINE void sum_block_by_block(unsigned flags, const struct tile *tile, size_t row,
                               struct statistics s) {
    enum { BLOCKS = BUFFERED / BLOCK };
    real room[STATISTICS_OF_ROW][BLOCKS];
    vec total[SUMS] = {0}, compensation[SUMS] = {0};
    EACH_TERM(term)
        UNROLL(i, BLOCKS) room[term][i] = statistic(s, term)[row];
    for (size_t column = 0, left; (left = tile->length - column);) {
        struct tile blocks;
        bool last = left < BLOCK + STEP;
        slice_rows(&blocks, tile, row, last ? 1 : smaller((left - STEP) / BLOCK, BLOCKS));
        skip_elements(&blocks, BIT(X) | BIT(WHERE), column);
        blocks.length = last ? left : BLOCK;
        blocks.x.stride = BLOCK * element_size(blocks.x.type);
        blocks.where.stride = BLOCK * element_size(blocks.where.type);
        sum_slice(flags, &blocks, (struct statistics){*room, BLOCKS});
        EACH_SUM(sum)
            for (size_t i = 0; i < blocks.rows; i++)
                add_partial(sum, LANES, total + sum, compensation + sum,
                            (vec[]){splat(room[sum][i])});
        column += blocks.rows * blocks.length;
    }
    EACH_SUM(sum) statistic(s, sum)[row] = total[sum][0];
}

NOINLINE void sum_buffered(unsigned flags, const struct tile *given, struct statistics s) {
    variant *direct = integer_variant(flags, given);
    if (direct) return direct(given, s);
    struct tile slice, tile = *given;
    if (flags & INTO_Y) convert_array(&tile, &tile.x, tile.y), flags &= ~INTO_Y;
    if (!sums_converted_x(&tile) && !tile.scattered) return sum_slice(flags, &tile, s);
    if (flags & IN_COLUMNS) {
        for (size_t lane = 0; lane < tile.lanes; lane += slice.lanes) {
            next_slice(&slice, &tile, lane, BUFFERED / tile.lines);
            sum_slice(flags, &slice, from_row(s, lane));
        }
    } else if (tile.length <= BUFFERED) {
        for (size_t row = 0; row < tile.rows; row += slice.rows) {
            slice_rows(&slice, &tile, row, smaller(tile.rows - row, BUFFERED / tile.length));
            sum_slice(flags, &slice, from_row(s, row));
        }
    } else {
        for (size_t row = 0; row < tile.rows; row++) sum_block_by_block(flags, &tile, row, s);
    }
}

/* For a tile in rows, or a panel. */
INLINE void sum_tile(unsigned flags, const struct tile *tile, struct statistics s) {
    if (UNLIKELY(tile->scattered || sums_converted_x(tile))) return sum_buffered(flags, tile, s);
    run_sums(UNLIKELY(tile->masked) ? flags | mask_flags(tile) : flags, tile, s);
}

/* ---- Applying. A microkernel takes x as reals or in y's type, and parameters as reals. ---- */

INLINE bool must_convert(const struct array *array) { return array->data && array->type != REAL; }

INLINE bool converts_parameters(const struct tile *tile) {
    return must_convert(&tile->weight) || must_convert(&tile->bias);
}

/* An omitted NaN gives NaN by itself, which is the usual fill. */
INLINE bool needs_fill(const struct tile *tile) {
    return tile->masked && (tile->where.data || !__builtin_isnan(tile->standardize->fill));
}

/* Inputs are converted before, and the epilogue runs after. */
NOINLINE void apply_buffered(unsigned flags, const struct tile *tile, struct statistics s) {
    /* A loop of its own would cost ReLU several times its work, so some variants include it. */
    if (tile->activation == ARMNORM_RELU && !converts_parameters(tile) && tile->x.type == REAL) {
        variant *fused = find_variant(flags | RECTIFIED, REAL, tile->y.type);
        if (fused) return fused(tile, s);
    }
    variant *direct = converts_parameters(tile) ? NULL : integer_variant(flags, tile);
    if (direct) return direct(tile, s);
    bool epilogue = has_epilogue(tile), widens = must_convert(&tile->x);
    if (needs_fill(tile)) { /* the masked variants take only reals, and no parameters */
        flags = (flags | mask_flags(tile)) & ~(UNIFORM | AFFINE);
        epilogue = tile->y.type != REAL;
        if (!epilogue && !widens && !tile->scattered) return run_apply(flags, tile, s);
    }
    if (tile->gate.data) flags &= ~(UNIFORM | AFFINE); /* the gate applies the parameters */
    LINE_ALIGNED real buffer[BUFFERED], weights[BUFFERED / 2], biases[BUFFERED / 2];
    _Static_assert(sizeof weights >= BUFFERED + MASK_SLACK,
                   "a masked tile has no weight, so it uses this");
    bool in_y = is_y_a_buffer(tile);
    size_t elements = converts_parameters(tile)             ? BUFFERED / 2
                      : in_y && !widens && !tile->scattered ? 2 * BUFFERED
                                                            : BUFFERED;
    size_t most = elements / tile->rows;
    struct tile slice;
    for (size_t column = 0; column < tile->length; column += slice.length) {
        next_slice(&slice, tile, column, most);
        struct array y = slice.y;
        if (widens) to_buffer(&slice, &slice.x, buffer);
        if (must_convert(&slice.weight)) to_buffer(&slice, &slice.weight, weights);
        if (must_convert(&slice.bias)) to_buffer(&slice, &slice.bias, biases);
        if (slice.scattered) gather_mask(&slice, (char *)weights);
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
    enum dtype type = tile->x.type;
    bool direct = type == REAL || (type == tile->y.type && !is_integer(type));
    if (direct && !converts_parameters(tile) && !has_epilogue(tile) && !needs_fill(tile))
        return run_apply(flags, tile, s);
    apply_buffered(flags, tile, s);
}
