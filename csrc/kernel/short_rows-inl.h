/* Rows so short that a microkernel's set-up would cost more than its work. Several stay in
 * registers from load to store, so centring them first is nearly free.
 *
 * Layer norm subtracts a row's first element, and then the mean of what is left. No element of so
 * short a row is more than 4 std from the mean, so that holds for any mean, and is exact for a
 * constant row.
 *
 * A backend that defines HAS_SHORT_ROWS gives short_rows, for rows
 * of LANES to SHORT_ROW elements. It works as tiny_rows does. */
#pragma once

/* ---- Rows under one vector, a lane to a row ---- */

enum { TINY_ROW = (LANES > 4 ? LANES : 4) - 1 };

#define EACH_ELEMENT(i) \
    UNROLL(i, TINY_ROW) \
        if (i < length)

INLINE void gather(const char *from, ptrdiff_t stride, size_t length, row_vec v[TINY_ROW]) {
    UNROLL(lane, ROW_LANES)
        EACH_ELEMENT(i) v[i][lane] = ((const unaligned_real *)(from + (ptrdiff_t)lane * stride))[i];
}

INLINE void scatter(char *to, ptrdiff_t stride, size_t length, const row_vec v[TINY_ROW]) {
    UNROLL(lane, ROW_LANES)
        EACH_ELEMENT(i) ((unaligned_real *)(to + (ptrdiff_t)lane * stride))[i] = v[i][lane];
}

INLINE row_vec magnitudes(row_vec v) {
    return (row_vec)((row_mask)v & ~(row_mask)in_all_rows((real)-0.0));
}

/* Of the squares, or else of the magnitudes. */
INLINE row_vec tiny_sum(enum statistic sum, size_t length, const row_vec d[TINY_ROW]) {
    row_vec total = {0};
    EACH_ELEMENT(i) {
        row_vec term = sum == SQUARES ? d[i] * d[i] : magnitudes(d[i]);
        total = i == 0          ? term
                : sum == ABSMAX ? choose((row_mask)term > (row_mask)total, term, total)
                                : total + term;
    }
    return total;
}

/* Leaves the deviations in d. */
INLINE struct checked check_tiny(enum operation operation, size_t length, row_vec d[TINY_ROW],
                                 real per_element, real eps) {
    if (operation != LAYER_NORM) {
        row_vec sum = operation == L1_NORM    ? tiny_sum(SUM, length, d)
                      : operation == MAX_NORM ? tiny_sum(ABSMAX, length, d)
                                              : tiny_sum(SQUARES, length, d);
        return check_size(operation, sum, per_element, eps);
    }
    row_vec first = d[0], shift = {0};
    EACH_ELEMENT(i) shift += d[i] -= first;
    shift *= per_element;
    EACH_ELEMENT(i) d[i] -= shift;
    return check_variance(first + shift, tiny_sum(SQUARES, length, d) * per_element,
                          in_all_rows(TINY), eps);
}

INLINE size_t tiny_rows_as(enum operation operation, size_t length, const struct tile *given,
                           size_t first, size_t rows) {
    struct tile tile = lanes_view(given, rows);
    size_t together = rows < ROW_LANES ? 1 : ROW_LANES, done = 0;
    real per_element = 1 / (real)length, eps = (real)tile.eps, inv_std = inv_std_when_flat(&tile);
    bool own_parameters = !shares_parameters(&tile);
    row_vec weight[TINY_ROW], bias[TINY_ROW], d[TINY_ROW] = {0};
    UNROLL(i, TINY_ROW) {
        weight[i] = in_all_rows(i < length ? weight_at(given, first, i) : 0);
        bias[i] = in_all_rows(i < length ? bias_at(given, first, i) : 0);
    }
    const char *x = row_at(&given->x, first);
    char *y = row_at(&given->y, first);
    for (rows = together == 1 ? 1 : rows; done + together <= rows; done += together) {
        size_t row = first + done;
        gather(x, tile.x.stride, length, d);
        struct checked checked = check_tiny(operation, length, d, per_element, eps);
        row_vec rstd = checked.rstd;
        if (UNLIKELY(!all_rows(checked.accurate)) &&
            !accept_flat_rows(&checked, &rstd, tiny_sum(SUM, length, d) == 0, inv_std))
            break;
        report_short_rows(&tile, row, together, checked);
        if (own_parameters && tile.weight.data)
            gather(row_at(&given->weight, row), tile.weight.stride, length, weight);
        if (own_parameters && tile.bias.data)
            gather(row_at(&given->bias, row), tile.bias.stride, length, bias);
        EACH_ELEMENT(i) d[i] = d[i] * rstd * weight[i] + bias[i];
        scatter(y, tile.y.stride, length, d);
        x += ROW_LANES * tile.x.stride, y += ROW_LANES * tile.y.stride;
    }
    return done;
}

INLINE size_t tiny_rows_of(size_t length, const struct tile *tile, size_t first, size_t rows) {
    if (tile->operation == LAYER_NORM) return tiny_rows_as(LAYER_NORM, length, tile, first, rows);
    return tiny_rows_as(tile->operation, length, tile, first, rows);
}

/* Normalises up to `rows` rows of reals from row `first` on, and returns how many it did. It stops
 * short of a row that is not accurate, and may stop a few rows before that or before the end. */
NOINLINE size_t tiny_rows(const struct tile *tile, size_t first, size_t rows) {
    switch (tile->length) {
    case 1: return tiny_rows_of(1, tile, first, rows);
    case 2: return tiny_rows_of(2, tile, first, rows);
    case 3: return tiny_rows_of(3, tile, first, rows);
    default:
        return TINY_ROW > 3 ? tiny_rows_as(tile->operation, tile->length, tile, first, rows) : 0;
    }
}

/* ---- Any tile of short rows ---- */

#ifdef HAS_SHORT_ROWS
enum { IN_REGISTERS = SHORT_ROW };
#else
enum { IN_REGISTERS = TINY_ROW };
#define short_rows tiny_rows
#endif

NOINLINE void rescale_short_row(const struct tile *tile, size_t row) {
    real room[STATISTICS_OF_ROW] = {0};
    struct statistics s = {room, 1};
    struct tile alone;
    slice_rows(&alone, tile, row, 1);
    unsigned flags = rescale_rows(&(struct fallback){&alone, s, sum_rows_again, NULL});
    general_apply_each_row(apply_flags(&alone, flags), REAL, REAL, &alone, s);
}

NOINLINE void normalize_short_reals(const struct tile *tile) {
    __auto_type kernel = tile->length <= TINY_ROW ? tiny_rows : short_rows;
    assert(!tile->uniform && tile->x.type == REAL && tile->y.type == REAL);
    for (size_t row = 0, done; row < tile->rows; row += done) {
        if ((done = kernel(tile, row, tile->rows - row))) continue;
        for (; done < smaller(tile->rows - row, 2 * ROW_LANES); done++)
            if (!kernel(tile, row + done, 1)) rescale_short_row(tile, row + done);
    }
}

/* Other types go through a buffer, so that they meet the same arithmetic. */
NOINLINE void normalize_short_in_stages(const struct tile *tile) {
    real buffer[BUFFERED];
    size_t most = BUFFERED / tile->length / (2 * ROW_LANES) * (2 * ROW_LANES);
    bool maps = tile->y.type != REAL || has_epilogue(tile);
    for (size_t first = 0; first < tile->rows; first += most) {
        struct tile part;
        slice_rows(&part, tile, first, smaller(tile->rows - first, most));
        struct array y = part.y;
        if (part.residual.data) run_add(&part), part.x = part.total;
        if (part.x.type != REAL) to_buffer(&part, &part.x, buffer);
        if (maps) part.y = in_buffer(buffer, part.length);
        normalize_short_reals(&part);
        part.x = part.y, part.y = y;
        if (maps) run_map(&part);
    }
}

INLINE void normalize_short_rows(const struct tile *tile) {
    if (tile->x.type == REAL && tile->y.type == REAL && !tile->residual.data && !has_epilogue(tile))
        normalize_short_reals(tile);
    else
        normalize_short_in_stages(tile);
}
