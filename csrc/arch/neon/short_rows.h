/* kernel/short_rows-inl.h's method for rows of 4 to 16 floats, with whole rows in registers. */
#pragma once

#include "arch/neon/microtile.h"

#define HAS_SHORT_ROWS

/* A set is four rows, whose statistics share a register. Its work is one long chain of dependent
 * instructions, so two sets go side by side where the registers hold them. */
enum { MOST_SETS = 2, MOST_ROWS = MOST_SETS * ROW_LANES };

/* Constants. A row is `vectors` vectors. The last one ends where the row does, so it may repeat
 * some lanes of the one before. Those are cleared, so that they count once, and it is stored first.
 */
struct shape {
    size_t sets, vectors;
};

INLINE size_t offset_of(size_t k, struct shape shape, size_t length) {
    return (k == shape.vectors - 1 ? length - LANES : k * LANES) * sizeof(real);
}

#define EACH_SET(set) UNROLL(set, shape.sets)
#define EACH_ROW(r) UNROLL(r, shape.sets * ROW_LANES)
/* Vector k of row r, with the rows innermost so that neighbouring instructions are independent. */
#define EACH_OF_ROWS(r, k)   \
    UNROLL(k, shape.vectors) \
        EACH_ROW(r)

/* The one sum that the flags name, a lane to a row. */
INLINE void sum_short(unsigned flags, struct shape shape, step d[], vec totals[]) {
    bool absmax = flags & TAKES_ABSMAX;
    vec sums[MOST_ROWS];
    EACH_OF_ROWS(r, k) {
        vec term = flags & ABSOLUTE || absmax ? absolute(d[r][k]) : d[r][k];
        if (flags & TAKES_SQUARES)
            sums[r] = IN_ORDER(k == 0 ? term * term : multiply_add(term, term, sums[r]));
        else
            sums[r] = IN_ORDER(k == 0   ? term
                               : absmax ? max_magnitude(sums[r], term)
                                        : sums[r] + term);
    }
    UNROLL(i, 2 * shape.sets) sums[i] = IN_ORDER(pairwise(absmax, sums[2 * i], sums[2 * i + 1]));
    EACH_SET(set) totals[set] = IN_ORDER(pairwise(absmax, sums[2 * set], sums[2 * set + 1]));
}

/* `counted` is 1 in the last vector's lanes that count, and else 0. */
INLINE void subtract(struct shape shape, vec counted, const vec by_row[], step d[]) {
    EACH_OF_ROWS(r, k)
        d[r][k] = minus_lane(d[r][k], k == shape.vectors - 1 ? counted : splat(1),
                             by_row[r / ROW_LANES], r % ROW_LANES);
}

/* Leaves the deviations in d. */
INLINE void check_short(enum operation operation, struct shape shape, vec counted, step d[],
                        real per_element, real eps, struct checked checked[]) {
    vec first[MOST_SETS], shift[MOST_SETS], size[MOST_SETS];
    if (operation != LAYER_NORM) {
        if (operation == L1_NORM)
            sum_short(TAKES_SUM | ABSOLUTE, shape, d, size);
        else if (operation == MAX_NORM)
            sum_short(TAKES_ABSMAX, shape, d, size);
        else
            sum_short(TAKES_SQUARES, shape, d, size);
        EACH_SET(set) checked[set] = check_size(operation, size[set], per_element, eps);
        return;
    }
    vec pairs[2 * MOST_SETS];
    UNROLL(i, 2 * shape.sets) pairs[i] = IN_ORDER(vtrn1q_f32(d[2 * i][0], d[2 * i + 1][0]));
    EACH_SET(set)
        first[set] =
            IN_ORDER((vec)vzip1q_f64((float64x2_t)pairs[2 * set], (float64x2_t)pairs[2 * set + 1]));
    subtract(shape, counted, first, d);
    sum_short(TAKES_SUM, shape, d, shift);
    EACH_SET(set) shift[set] = IN_ORDER(shift[set] * per_element);
    subtract(shape, counted, shift, d);
    sum_short(TAKES_SQUARES, shape, d, size);
    EACH_SET(set) size[set] = IN_ORDER(size[set] * per_element);
    EACH_SET(set)
        checked[set] = check_variance(first[set] + shift[set], size[set], splat(TINY), eps);
}

INLINE vec parameter_vector(const struct array *parameter, size_t row, size_t offset,
                            real missing) {
    return parameter->data ? read_register(row_at(parameter, row) + offset) : splat(missing);
}

/* fmla overwrites its addend, so each row needs a copy of the bias. A set's are made first. */
INLINE void weigh_set(unsigned flags, size_t k, vec weight, vec bias, step d[]) {
    vec y[ROW_LANES];
    UNROLL(r, ROW_LANES) y[r] = flags & BIASED ? OPAQUE_COPY(bias) : bias;
    UNROLL(r, ROW_LANES)
        d[r][k] = IN_ORDER(flags & BIASED ? multiply_add(d[r][k], weight, y[r]) : d[r][k] * weight);
}

/* `flags` is WEIGHTED or AFFINE for shared parameters in registers, and 0 to load each row's. */
INLINE size_t short_rows_as(enum operation operation, unsigned flags, struct shape shape,
                            const struct tile *given, size_t first, size_t rows) {
    struct tile tile = lanes_view(given, rows);
    bool alone = shape.sets == 1 && rows < ROW_LANES;
    size_t together = alone ? 1 : shape.sets * ROW_LANES, length = tile.length, done = 0;
    size_t last = shape.vectors - 1;
    vec counted = last_lanes(length - last * LANES);
    uint32x4_t fresh = vtstq_u32((uint32x4_t)counted, (uint32x4_t)counted);
    real per_element = 1 / (real)length, eps = (real)tile.eps, inv_std = inv_std_when_flat(&tile);
    step weight, bias;
    UNROLL(k, shape.vectors) {
        weight[k] = parameter_vector(&tile.weight, 0, offset_of(k, shape, length), 1);
        bias[k] = parameter_vector(&tile.bias, 0, offset_of(k, shape, length), -0.0f);
    }

    const char *x = row_at(&given->x, first);
    char *y = row_at(&given->y, first);
    for (rows = alone ? 1 : rows; done + together <= rows; done += together) {
        step d[MOST_ROWS];
        EACH_ROW(r) {
            const char *row = NEXT_ROW(x, tile.x.stride);
            UNROLL(k, shape.vectors) d[r][k] = read_register(row + offset_of(k, shape, length));
        }
        if (last && UNLIKELY(length % LANES))
            EACH_ROW(r) d[r][last] = IN_ORDER((vec)(fresh & (uint32x4_t)d[r][last]));

        struct checked checked[MOST_SETS];
        row_vec rstd[MOST_SETS];
        vec absmax[MOST_SETS];
        check_short(operation, shape, counted, d, per_element, eps, checked);
        EACH_SET(set) rstd[set] = IN_ORDER(checked[set].rstd); /* the test runs meanwhile */
        if (UNLIKELY(!all_rows(checked[0].accurate & checked[shape.sets - 1].accurate))) {
            bool accurate = true;
            sum_short(TAKES_ABSMAX, shape, d, absmax);
            EACH_SET(set)
                accurate &= accept_flat_rows(&checked[set], &rstd[set], absmax[set] == 0, inv_std);
            if (!accurate) break;
        }
        EACH_SET(set)
            report_short_rows(&tile, first + done + set * ROW_LANES, together, checked[set]);

        EACH_OF_ROWS(r, k) d[r][k] = times_lane(d[r][k], rstd[r / ROW_LANES], r % ROW_LANES);
        if (flags)
            EACH_SET(set)
                UNROLL(k, shape.vectors)
                    weigh_set(flags, k, weight[k], bias[k], d + set * ROW_LANES);
        else
            EACH_OF_ROWS(r, k) {
                size_t row = first + done + (alone ? 0 : r), offset = offset_of(k, shape, length);
                d[r][k] = multiply_add(d[r][k], parameter_vector(&given->weight, row, offset, 1),
                                       parameter_vector(&given->bias, row, offset, -0.0f));
            }
        EACH_ROW(r) {
            char *row = NEXT_ROW(y, tile.y.stride);
            UNROLL(k, shape.vectors)
                write_register(row + offset_of(last - k, shape, length), d[r][last - k]);
        }
    }
    return done;
}

INLINE size_t shared_short_rows(enum operation operation, unsigned flags, size_t vectors,
                                const struct tile *tile, size_t first, size_t rows) {
    if (vectors <= 2 && rows >= MOST_ROWS)
        return short_rows_as(operation, flags, (struct shape){2, vectors}, tile, first, rows);
    return short_rows_as(operation, flags, (struct shape){1, vectors}, tile, first, rows);
}

INLINE size_t short_rows_of(size_t vectors, const struct tile *tile, size_t first, size_t rows) {
    enum operation operation = tile->operation;
    struct shape one_set = {1, vectors};
    if (shares_parameters(tile)) {
        if (operation == LAYER_NORM)
            return shared_short_rows(LAYER_NORM, AFFINE, vectors, tile, first, rows);
        if (operation == RMS_NORM && !tile->bias.data)
            return shared_short_rows(RMS_NORM, WEIGHTED, vectors, tile, first, rows);
        if (!tile->bias.data) return short_rows_as(operation, WEIGHTED, one_set, tile, first, rows);
    }
    return short_rows_as(operation, 0, one_set, tile, first, rows);
}

NOINLINE size_t short_rows(const struct tile *tile, size_t first, size_t rows) {
    assert(tile->length >= LANES && tile->length <= SHORT_ROW);
    switch (divide_up(tile->length, LANES)) {
    case 1: return short_rows_of(1, tile, first, rows);
    case 2: return short_rows_of(2, tile, first, rows);
    case 3: return short_rows_of(3, tile, first, rows);
    default: return short_rows_of(4, tile, first, rows);
    }
}
