/* Rows so short that a microkernel's set-up would cost more than its work. Several stay in
 * registers from load to store, so centring them first is nearly free.
 *
 * Layer norm subtracts a row's first element, and then the mean of what is left. No element of so
 * short a row is more than 4 std from the mean, so that holds for any mean, and is exact for a
 * constant row. */
#pragma once

/* A set is LANES rows, whose statistics share a register. Its work is one long chain of dependent
 * instructions, so in layer norm two sets go side by side where the registers hold them.
 *
 * A row under one vector is `transposed`: a vector holds one column of a set. A longer one is some
 * vectors, which takes instructions by lane. Its last vector ends where the row does, so it may
 * repeat some lanes of the one before. Those are cleared, to count once, and it is stored first. */
struct shape {
    size_t sets, vectors;
    bool transposed;
};

enum {
    TRANSPOSED_ROW = (LANES > 4 ? LANES : 4) - 1,
    IN_REGISTERS = ROWS_TOGETHER > 1 ? SHORT_ROW : TRANSPOSED_ROW,
    MOST_SETS = 2,
    MOST_ROWS = MOST_SETS * LANES,
};
typedef vec short_row[TRANSPOSED_ROW + 1]; /* or, if transposed, a whole set */

INLINE size_t per_set(struct shape shape) { return shape.transposed ? 1 : LANES; }

#define EACH_SET(set) UNROLL(set, shape.sets)
#define EACH_ROW(r) UNROLL(r, shape.sets * per_set(shape))
#define EACH_OF_ROW(k)            \
    UNROLL(k, TRANSPOSED_ROW + 1) \
        if (k < shape.vectors)

INLINE size_t offset_of(struct shape shape, size_t k, size_t length) {
    return (k == shape.vectors - 1 ? length - LANES : k * LANES) * sizeof(real);
}

/* Takes the cursor's next row, or if transposed its next set. */
INLINE void load_short(struct shape shape, struct cursor *from, size_t length, short_row v) {
    char *rows[LANES];
    UNROLL(lane, LANES / per_set(shape)) next_rows(from, 1), rows[lane] = *from->at;
    EACH_OF_ROW(k) {
        vec column = {0};
        if (shape.transposed)
            UNROLL(lane, LANES) column[lane] = ((const unaligned_real *)rows[lane])[k];
        v[k] = shape.transposed ? column : load_vec(REAL, *rows + offset_of(shape, k, length));
    }
}

INLINE void store_short(struct shape shape, struct cursor *to, size_t length, const short_row v) {
    UNROLL(lane, LANES / per_set(shape)) {
        next_rows(to, 1);
        EACH_OF_ROW(k) {
            size_t back = shape.vectors - 1 - k;
            if (shape.transposed) ((unaligned_real *)*to->at)[k] = v[k][lane];
            if (!shape.transposed)
                store_vec(REAL, *to->at + offset_of(shape, back, length), v[back]);
        }
    }
}

/* Gives each set one sum, or with CENTRE its rows' first elements. */
INLINE void sum_short(enum statistic sum, bool of_sizes, struct shape shape, short_row d[],
                      vec totals[MOST_ROWS]) {
    EACH_OF_ROW(k)
        EACH_ROW(r) {
            vec term = of_sizes ? absolute(d[r][k]) : d[r][k];
            if (sum != CENTRE || k == 0) totals[r] = accumulate(sum, k == 0, totals[r], term);
        }
    if (!shape.transposed) across_lanes(sum, shape.sets * LANES, totals);
}

/* `counted` is 1 in the last vector's lanes that count, and else 0. */
INLINE void subtract_short(struct shape shape, vec counted, const vec by_set[], short_row d[]) {
    EACH_OF_ROW(k)
        EACH_ROW(r)
            d[r][k] = shape.transposed
                          ? d[r][k] - by_set[r]
                          : minus_lane(d[r][k], k == shape.vectors - 1 ? counted : splat(1),
                                       by_set[r / LANES], r % LANES);
}

/* Leaves the deviations in d. */
INLINE void check_short(enum operation operation, struct shape shape, vec counted, short_row d[],
                        real per_element, real eps, struct checked checked[]) {
    vec first[MOST_ROWS] = {0}, shift[MOST_ROWS] = {0}, size[MOST_ROWS] = {0};
    if (operation != LAYER_NORM) {
        UNROLL(sum, SUMS)
            if (sum == size_sum(operation)) sum_short(sum, sum != SQUARES, shape, d, size);
        EACH_SET(set) checked[set] = check_size(operation, size[set], per_element, eps);
        return;
    }
    sum_short(CENTRE, false, shape, d, first);
    subtract_short(shape, counted, first, d);
    sum_short(SUM, false, shape, d, shift);
    EACH_SET(set) shift[set] *= per_element;
    subtract_short(shape, counted, shift, d);
    sum_short(SQUARES, false, shape, d, size);
    EACH_SET(set) size[set] *= per_element;
    EACH_SET(set)
        checked[set] = check_variance(first[set] + shift[set], size[set], splat(TINY), eps);
}

/* Returns whether all rows are accurate now. */
INLINE bool accept_flat(struct shape shape, short_row d[], real inv_std, struct checked checked[],
                        vec rstd[]) {
    vec absmax[MOST_ROWS] = {0};
    lane_mask accurate = ~(lane_mask){0};
    sum_short(ABSMAX, true, shape, d, absmax);
    EACH_SET(set) {
        lane_mask flat = (absmax[set] == 0) & ~checked[set].accurate;
        rstd[set] = choose(flat, splat(0), rstd[set]);
        checked[set].rstd = choose(flat, splat(inv_std), checked[set].rstd);
        accurate &= checked[set].accurate | flat;
    }
    return all_lanes(accurate);
}

/* A weight or a bias, in registers. If it has a stride, each row's is loaded in its turn. */
struct short_parameter {
    struct cursor cursor;
    short_row values;
};

INLINE void begin_parameter(struct shape shape, const struct array *given, size_t row, bool shared,
                            size_t length, real missing, struct short_parameter *own) {
    own->cursor = given->data ? cursor_at(given, row, 0) : (struct cursor){0};
    if (shared) own->cursor.stride = 0;
    UNROLL(k, TRANSPOSED_ROW + 1) own->values[k] = splat(missing);
    if (given->data && !own->cursor.stride) load_short(shape, &own->cursor, length, own->values);
}

/* From one set's deviations to its y. A multiply-add may overwrite its addend, so each row gets a
 * copy of the bias. */
INLINE void apply_set(bool shared, bool biased, struct shape shape, size_t length, vec rstd,
                      struct short_parameter *weight, struct short_parameter *bias, short_row d[]) {
    size_t together = shared ? per_set(shape) : 1;
    EACH_OF_ROW(k)
        UNROLL(r, per_set(shape))
            d[r][k] = shape.transposed ? d[r][k] * rstd : times_lane(d[r][k], rstd, r);
    UNROLL(turn, per_set(shape) / together) {
        if (weight->cursor.stride) load_short(shape, &weight->cursor, length, weight->values);
        if (bias->cursor.stride) load_short(shape, &bias->cursor, length, bias->values);
        EACH_OF_ROW(k) {
            vec y[LANES], w = weight->values[k];
            UNROLL(r, together) y[r] = biased ? OPAQUE_VECTOR(bias->values[k]) : w;
            UNROLL(r, together)
                d[turn + r][k] =
                    biased ? multiply_add(d[turn + r][k], w, y[r]) : d[turn + r][k] * w;
        }
    }
}

/* Normalises up to `rows` rows of reals from row `first` on, and returns how many it did. It stops
 * short of a row that is not accurate, and may stop a few rows before that or before the end.
 * With fewer than LANES rows it takes one, in every lane, so that its bits stay the same. */
INLINE size_t short_rows_as(enum operation operation, bool shared, bool biased, struct shape shape,
                            const struct tile *given, size_t first, size_t rows) {
    const struct tile tile = *given; /* a copy that no store can alias */
    bool alone = shape.sets == 1 && rows < LANES;
    size_t together = alone ? 1 : shape.sets * LANES, length = tile.length, done = 0;
    size_t last = shape.vectors - 1;
    real per_element = 1 / (real)length, eps = (real)tile.eps, inv_std = inv_std_when_flat(&tile);
    vec counted = shape.transposed ? splat(1) : last_lanes(length - last * LANES);
    struct cursor x = cursor_at(&tile.x, first, 0), y = cursor_at(&tile.y, first, 0);
    if (alone) x.stride = y.stride = 0;
    struct short_parameter weight, bias;
    begin_parameter(shape, &tile.weight, first, shared || alone, length, 1, &weight);
    begin_parameter(shape, &tile.bias, first, shared || alone, length, -0.0f, &bias);

    for (rows = alone ? 1 : rows; done + together <= rows; done += together) {
        short_row d[MOST_ROWS] = {0};
        EACH_ROW(r) load_short(shape, &x, length, d[r]);
        if (!shape.transposed && last && UNLIKELY(length % LANES))
            EACH_ROW(r) d[r][last] = choose(counted != 0, d[r][last], splat(0));

        struct checked checked[MOST_SETS];
        vec rstd[MOST_SETS];
        check_short(operation, shape, counted, d, per_element, eps, checked);
        EACH_SET(set) rstd[set] = checked[set].rstd;
        if (UNLIKELY(!all_lanes(checked[0].accurate & checked[shape.sets - 1].accurate)) &&
            !accept_flat(shape, d, inv_std, checked, rstd))
            break;
        EACH_SET(set) {
            struct checked c = checked[set];
            if (UNLIKELY(alone)) report_row(&tile, first, c.mean[0], c.spread[0], c.rstd[0]);
            if (!alone)
                report(&tile, first + done + set * LANES, LANES, &c.mean, &c.spread, &c.rstd);
        }
        EACH_SET(set) {
            short_row *own = d + set * per_set(shape);
            apply_set(shared, biased, shape, length, rstd[set], &weight, &bias, own);
            UNROLL(r, per_set(shape)) store_short(shape, &y, length, own[r]);
        }
    }
    return done;
}

INLINE size_t short_rows_of(size_t vectors, bool transposed, const struct tile *tile, size_t first,
                            size_t rows) {
    enum operation operation = tile->operation;
    struct shape one = {1, vectors, transposed}, two = {2, vectors, transposed};
    bool shared = shares_parameters(tile), pairs = !transposed && vectors <= 2 && rows >= MOST_ROWS;
    if (shared && operation == LAYER_NORM)
        return pairs ? short_rows_as(LAYER_NORM, true, true, two, tile, first, rows)
                     : short_rows_as(LAYER_NORM, true, true, one, tile, first, rows);
    if (shared && !tile->bias.data && !transposed)
        return operation == RMS_NORM && !wants_statistics(tile)
                   ? short_rows_as(RMS_NORM, true, false, one, tile, first, rows)
                   : short_rows_as(operation, true, false, one, tile, first, rows);
    return short_rows_as(operation, false, true, one, tile, first, rows);
}

/* Defines NAME(tile, first, rows), which calls NAME_of with the rows' shape. With `by_length`, rows
 * of 1, 2 and 3 elements each get a copy of their own. */
#define FOR_EACH_SHAPE(name, by_length)                                                   \
    NOINLINE size_t name(const struct tile *tile, size_t first, size_t rows) {            \
        size_t length = tile->length;                                                     \
        if (by_length && length == 1) return name##_of(1, true, tile, first, rows);       \
        if (by_length && length == 2) return name##_of(2, true, tile, first, rows);       \
        if (by_length && length == 3) return name##_of(3, true, tile, first, rows);       \
        if (length > IN_REGISTERS || (by_length && length == 0)) __builtin_unreachable(); \
        if (length <= TRANSPOSED_ROW) return name##_of(length, true, tile, first, rows);  \
        switch (divide_up(length, LANES)) {                                               \
        case 1: return name##_of(1, false, tile, first, rows);                            \
        case 2: return name##_of(2, false, tile, first, rows);                            \
        case 3: return name##_of(3, false, tile, first, rows);                            \
        default: return name##_of(4, false, tile, first, rows);                           \
        }                                                                                 \
    }
FOR_EACH_SHAPE(short_rows, !LEAN)
