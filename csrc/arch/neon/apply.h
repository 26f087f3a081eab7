/* The apply microkernel on AArch64, for any type and flags: step 3 of matrix_norm_row.c, with
 * conversions around it. Four rows share each load of the weights. */
#pragma once

#include "arch/neon/microtile.h"

struct applying {
    const char *x[ROWS_TOGETHER], *weight, *bias;
    char *y[ROWS_TOGETHER];
    vec centres, shifts, rstds, ones;                /* a lane to a row */
    vec weights[MICROTILE_VECTORS];                  /* by column, or if UNIFORM by row */
    vec biases[ROWS_TOGETHER];                       /* if UNIFORM */
    vec negated_centres[ROWS_TOGETHER], packed_ones; /* if x is widened by adding */
};

INLINE vec minus_statistic(vec v, vec lanes, vec ones, size_t rows, size_t row) {
    return rows == 1 ? IN_ORDER(v - lanes) : minus_lane(v, ones, lanes, row);
}

/* fmla overwrites its addend, so each row needs the bias anew, in what becomes its y. */
INLINE void load_biases(unsigned flags, size_t rows, struct microtile mt, struct applying *at,
                        vec y[]) {
    if (!(flags & BIASED) || flags & UNIFORM) {
        EACH_OF_MICROTILE(i)
            y[i] = flags & BIASED ? OPAQUE_COPY(at->biases[row_of(mt, i)]) : splat(0);
        return;
    }
    EACH_STEP(i)
        if (row_of(mt, i) == rows - 1) {
            load_advance(REAL, &at->bias, width_of(mt), y + i);
        } else {
            load_at(REAL, at->bias + i * LANES % mt.columns * sizeof(real), width_of(mt), y + i);
            if (MOVES_WHOLE_STEPS) OPAQUE(at->bias); /* or the next load becomes four copies */
        }
}

/* Only some of a Neoverse's pipes convert, but all of them add a float16 to a float. */
INLINE bool widens_by_adding(enum dtype type) { return NEWER_INSTRUCTIONS && type == FLOAT16; }

INLINE void widen_and_centre(struct microtile mt, const struct applying *at, vec z[]) {
    UNROLL(pair, vectors_in(mt) / 2) {
        vec packed = z[2 * pair], start = at->negated_centres[row_of(mt, 2 * pair)];
        UNROLL(half, 2)
            z[2 * pair + half] = multiply_add_half(FLOAT16, half, packed, at->packed_ones, start);
    }
}

/* From x, as it was loaded into z, to y. The parameters are loaded between the stages, where an
 * in-order core would else wait for a result. */
INLINE void apply_microtile(unsigned flags, enum dtype x_type, size_t rows, struct microtile mt,
                            struct applying *at, vec z[], vec y[]) {
    bool by_adding = widens_by_adding(x_type) && width_of(mt) == STEP;
    if (by_adding)
        widen_and_centre(mt, at, z);
    else
        unpack_microtile(x_type, mt, z);
    load_biases(flags, rows, mt, at, y);
    if (flags & CENTRED && !by_adding)
        EACH_OF_MICROTILE(i)
            z[i] = minus_statistic(z[i], at->centres, at->ones, rows, row_of(mt, i));
    if (flags & WEIGHTED && !(flags & UNIFORM) && mt.first_row == 0)
        UNROLL(k, mt.columns / width_of(mt))
            load_advance(REAL, &at->weight, width_of(mt), at->weights + k * width_of(mt) / LANES);
    if (flags & SHIFTED)
        EACH_OF_MICROTILE(i)
            z[i] = minus_statistic(z[i], at->shifts, at->ones, rows, row_of(mt, i));
    EACH_OF_MICROTILE(i) z[i] = times_lane(z[i], at->rstds, row_of(mt, i));
    EACH_OF_MICROTILE(i) {
        vec weight = at->weights[flags & UNIFORM ? row_of(mt, i) : i % (mt.columns / LANES)];
        y[i] = IN_ORDER((flags & AFFINE) == AFFINE ? multiply_add(z[i], weight, y[i])
                        : flags & WEIGHTED         ? z[i] * weight
                        : flags & BIASED           ? z[i] + y[i]
                                                   : z[i]);
    }
    if (flags & RECTIFIED)
        EACH_OF_MICROTILE(i) y[i] = IN_ORDER(positive_part(y[i]));
}

INLINE void apply_columns_of(unsigned flags, enum dtype x_type, enum dtype y_type, size_t rows,
                             size_t columns, struct applying *at) {
    size_t count = microtiles_in(rows, columns);
    vec z[MICROTILE_VECTORS], y[MICROTILE_VECTORS];
    load_microtile(x_type, at->x, microtile_of(rows, columns, 0), z);
    UNROLL(index, count) {
        struct microtile mt = microtile_of(rows, columns, index);
        apply_microtile(flags, x_type, rows, mt, at, z, y);
        /* The next microtile is loaded while this one's last results are on their way. */
        if (index + 1 < count)
            load_microtile(x_type, at->x, microtile_of(rows, columns, index + 1), z);
        store_microtile(y_type, at->y, mt, y);
    }
    UNROLL(r, rows) OPAQUE(at->x[r]); /* gcc would index all rows from one of them */
}

INLINE void apply_along(unsigned flags, enum dtype x_type, enum dtype y_type, size_t rows,
                        size_t length, struct applying *at) {
    size_t iteration = rows > 1 ? STEP : 2 * STEP;
    for (size_t left = length / iteration; left; left--)
        apply_columns_of(flags, x_type, y_type, rows, iteration, at);
    if (length % iteration == 0) return;
    if (rows == 1 && length & STEP) apply_columns_of(flags, x_type, y_type, rows, STEP, at);
    for (size_t left = length % STEP / LANES; left; left--)
        apply_columns_of(flags, x_type, y_type, rows, LANES, at);
}

/* A UNIFORM parameter from this row on. `missing` stands for it if the tile has none. */
INLINE struct array uniform_from(const struct array *parameter, size_t row, const real *missing) {
    if (!parameter->data) return (struct array){(char *)missing, REAL, 0};
    return (struct array){row_at(parameter, row), REAL, parameter->stride};
}

INLINE vec next_uniform(struct array *parameter) {
    return splat(read_element(REAL, NEXT_ROW(parameter->data, parameter->stride)));
}

/* Applies to rows `from` to `to` of a tile, `rows` at a time. */
INLINE void apply_range(unsigned flags, enum dtype x_type, enum dtype y_type, size_t rows,
                        const struct tile *tile, size_t from, size_t to,
                        struct statistics statistics) {
    if (from == to) return;
    size_t length = tile->length;
    ptrdiff_t x_stride = tile->x.stride, y_stride = tile->y.stride;
    const char *next_x = row_at(&tile->x, from);
    char *next_y = row_at(&tile->y, from);
    static const real one = 1, zero = -0.0f;
    struct array weight = uniform_from(&tile->weight, from, &one),
                 bias = uniform_from(&tile->bias, from, &zero);
    struct applying at = {0};
    if (widens_by_adding(x_type)) at.packed_ones = OPAQUE_COPY(packed_ones(x_type));
    if (flags & CENTRED && rows > 1) at.ones = OPAQUE_COPY(splat(1));
    for (size_t row = from; row < to; row += rows) {
        UNROLL(r, rows) {
            at.x[r] = NEXT_ROW(next_x, x_stride);
            at.y[r] = NEXT_ROW(next_y, y_stride);
            if (widens_by_adding(x_type))
                at.negated_centres[r] =
                    splat(flags & CENTRED ? -statistic(statistics, CENTRE)[row + r] : -0.0f);
            if (flags & UNIFORM) at.weights[r] = next_uniform(&weight);
            if (flags & UNIFORM && flags & BIASED) at.biases[r] = next_uniform(&bias);
        }
        size_t own = rows == 1 ? row : 0; /* rows together share theirs */
        if (flags & WEIGHTED && !(flags & UNIFORM)) at.weight = row_at(&tile->weight, own);
        if (flags & BIASED && !(flags & UNIFORM)) at.bias = row_at(&tile->bias, own);
        if (flags & CENTRED) at.centres = load_lanes(statistic(statistics, CENTRE) + row, rows);
        if (flags & SHIFTED) at.shifts = load_lanes(statistic(statistics, SHIFT) + row, rows);
        at.rstds = load_lanes(statistic(statistics, RSTD) + row, rows);
        apply_along(flags, x_type, y_type, rows, length, &at);
    }
}

MICROKERNEL(apply_rows) {
    /* The loop for four rows gains about a tenth and is most of the code, so rarer variants go
     * without. */
    unsigned terms = flags & ~APPLIES;
    bool common = terms == (CENTRED | AFFINE) || (terms & ~(UNIFORM | WEIGHTED)) == 0 ||
                  (x_type == REAL && y_type == REAL && terms != (CENTRED | BIASED));
    bool together = common && (flags & UNIFORM || !(flags & AFFINE) || shares_parameters(tile));
    size_t rows = tile->rows, bulk = together ? rows - rows % ROWS_TOGETHER : 0;
    assert(tile->length % LANES == 0);
    apply_range(flags, x_type, y_type, ROWS_TOGETHER, tile, 0, bulk, statistics);
    apply_range(flags, x_type, y_type, 1, tile, bulk, rows, statistics);
}
