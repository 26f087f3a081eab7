/* Any tile of short rows. short_rows-inl.h takes only reals, and knows nothing of standardize. */
#pragma once

/* ---- Standardize with a mask. The mask is reals here: 1 if an element counts, or 0 ---- */

/* Subtracts each row's mean from its counted elements, and returns the means. */
INLINE vec subtract_means(struct shape shape, vec counts, short_row counted[], short_row d[]) {
    vec sums[MOST_ROWS] = {0};
    sum_short(SUM, false, shape, d, sums);
    vec means = sums[0] / counts; /* a reciprocal would not be exact for a constant row */
    EACH_OF_ROW(k)
        EACH_ROW(r)
            d[r][k] = shape.transposed ? d[r][k] - counted[r][k] * means
                                       : minus_lane(d[r][k], counted[r][k], means, r);
    return means;
}

/* As short_rows_as. The first element may not count, so a row is centred on its mean, twice. */
INLINE size_t masked_rows_of(size_t vectors, bool transposed, const struct tile *given,
                             size_t first, size_t rows) {
    const struct tile tile = *given; /* a copy that no store can alias */
    const struct standardize options = *tile.standardize;
    struct shape shape = {1, vectors, transposed};
    size_t together = rows < LANES ? 1 : LANES, length = tile.length, last = vectors - 1, done = 0;
    lane_mask fresh = transposed ? ~(lane_mask){0} : last_lanes(length - last * LANES) != 0;
    lane_mask keeps_nan = (lane_mask){0} - !options.omits_nan;
    struct cursor x = cursor_at(&tile.x, first, 0), y = cursor_at(&tile.y, first, 0);
    struct cursor where = cursor_at(&tile.where, first, 0);
    if (together == 1) x.stride = y.stride = where.stride = 0, rows = 1;

    for (; done + together <= rows; done += together) {
        short_row d[LANES] = {0}, counted[LANES] = {0};
        vec counts[MOST_ROWS] = {0}, squares[MOST_ROWS] = {0};
        EACH_ROW(r)
            load_short(shape, &x, length, d[r]), load_short(shape, &where, length, counted[r]);
        EACH_OF_ROW(k)
            EACH_ROW(r) {
                lane_mask is_counted = (counted[r][k] != 0) & ((d[r][k] == d[r][k]) | keeps_nan);
                if (k == last) is_counted &= fresh;
                d[r][k] = (vec)((lane_mask)d[r][k] & is_counted);
                counted[r][k] = (vec)((lane_mask)counted[r][k] & is_counted);
            }
        sum_short(SUM, false, shape, counted, counts);
        vec mean = subtract_means(shape, *counts, counted, d);
        mean += subtract_means(shape, *counts, counted, d);
        sum_short(SQUARES, false, shape, d, squares);
        struct checked checked =
            check_variance(mean, *squares / *counts, splat(TINY), (real)tile.eps);
        checked = with_ddof(&options, tile.eps, *counts, checked);
        if (UNLIKELY(!all_lanes(checked.accurate))) {
            vec absmax[MOST_ROWS] = {0};
            sum_short(ABSMAX, true, shape, d, absmax);
            if (!all_lanes(checked.accurate | (*absmax == 0))) break;
            checked.rstd = choose(checked.accurate, checked.rstd, checked.spread); /* 0, or NaN */
        }
        if (together == 1) report_row(&tile, first, mean[0], checked.spread[0], 0);
        if (together > 1) report(&tile, first + done, LANES, &mean, &checked.spread, &mean);
        EACH_OF_ROW(k)
            EACH_ROW(r) {
                vec z = transposed ? d[r][k] * checked.rstd : times_lane(d[r][k], checked.rstd, r);
                d[r][k] = choose(counted[r][k] != 0, z, splat((real)options.fill));
            }
        EACH_ROW(r) store_short(shape, &y, length, d[r]);
    }
    return done;
}
FOR_EACH_SHAPE(masked_rows, false)

/* ---- Standardize without a mask ---- */

/* With c for ddof's correction, d / sqrt(c variance + eps) is layer norm with eps / c and a weight
 * of 1 / sqrt(c). The short rows' kernel multiplies by a weight in any case. */
NOINLINE size_t unmasked_rows(const struct tile *tile, size_t first, size_t rows) {
    double correction = correction_for(tile->standardize, (double)tile->length);
    real weight[SHORT_ROW], scale = (real)(1 / __builtin_sqrt(correction));
    UNROLL(i, SHORT_ROW) weight[i] = scale;
    struct tile plain = *tile;
    plain.eps /= correction, plain.weight = (struct array){(char *)weight, REAL, 0};
    size_t done = short_rows(&plain, first, rows);
    unaligned_real *spread = (unaligned_real *)tile->spread.data;
    for (size_t row = first; spread && row < first + done; row++)
        spread[row] = (real)__builtin_sqrt(spread[row] * correction);
    return done;
}

/* ---- A whole tile ---- */

/* The row microkernels need a whole vector, so the fallback takes a short row as a column. */
NOINLINE void sum_as_column(const struct fallback *fallback, unsigned flags) {
    sum_tile(flags | IN_COLUMNS, fallback->context, fallback->statistics);
}

NOINLINE void rescale_short_row(const struct tile *tile, size_t row) {
    real room[STATISTICS_OF_LANE] = {0};
    struct statistics s = {room, 1};
    struct tile alone, panel;
    slice_rows(&alone, tile, row, 1);
    panel = alone, panel.parts = tile->length, panel.uniform = true;
    split_row(&panel);
    if (tile->masked) sum_tile(IN_COLUMNS | TAKES_COUNT, &panel, s);
    rescale_rows(&(struct fallback){&alone, s, sum_as_column, &panel});
    unsigned flags = APPLIES_IN_COLUMNS | PRESCALED | SPLIT_MEAN | UNIFORM | AFFINE;
    run_apply(tile->masked ? flags | MASKED : flags, &panel, s);
}

NOINLINE void normalize_short_reals(const struct tile *tile) {
    assert(!tile->uniform && tile->x.type == REAL && tile->y.type == REAL);
    __auto_type kernel = tile->masked        ? masked_rows
                         : tile->standardize ? unmasked_rows
                                             : short_rows;
    for (size_t row = 0, done; row < tile->rows; row += done) {
        if ((done = kernel(tile, row, tile->rows - row))) continue;
        for (; done < smaller(tile->rows - row, MOST_ROWS); done++)
            if (!kernel(tile, row + done, 1)) rescale_short_row(tile, row + done);
    }
}

/* Other types go through a buffer, so that they meet the same arithmetic. */
NOINLINE void normalize_short_buffered(const struct tile *tile) {
    static const real ones[SHORT_ROW] = {[0 ... SHORT_ROW - 1] = 1};
    LINE_ALIGNED real buffer[BUFFERED], counted[BUFFERED];
    char gathered[BUFFERED + MASK_SLACK];
    size_t most = BUFFERED / tile->length / MOST_ROWS * MOST_ROWS;
    bool maps = tile->y.type != REAL || has_epilogue(tile);
    for (size_t first = 0; first < tile->rows; first += most) {
        struct tile part;
        slice_rows(&part, tile, first, smaller(tile->rows - first, most));
        struct array y = part.y, weight = part.weight, bias = part.bias;
        if (part.gate.data) part.weight = part.bias = (struct array){0}; /* the gate applies them */
        if (part.residual.data) run_add(&part), part.x = part.total;
        if (part.x.type != REAL) to_buffer(&part, &part.x, buffer);
        if (part.scattered) gather_mask(&part, gathered);
        if (part.where.data)
            to_buffer(&part, &part.where, counted);
        else if (part.masked)
            part.where = (struct array){(char *)ones, REAL, 0};
        if (maps) part.y = in_buffer(buffer, part.length);
        normalize_short_reals(&part);
        part.x = part.y, part.y = y, part.weight = weight, part.bias = bias;
        if (maps) run_map(&part);
    }
}

INLINE void normalize_short_rows(const struct tile *tile) {
    if (tile->x.type == REAL && tile->y.type == REAL && !tile->residual.data &&
        !has_epilogue(tile) && !tile->masked)
        normalize_short_reals(tile);
    else
        normalize_short_buffered(tile);
}
