/* The sum and apply microkernels for rows that lie side by side. Memory is read in its own order,
 * and each lane of a vector works for the row that it belongs to.
 *
 * Their tile is a few lines: its `rows` are the lines, and its `length` is the lanes of one. The
 * statistics have a value for each lane. A step of lanes goes down all the lines, with its
 * statistics in registers. */
#pragma once

/* Software pipelining for in-order cores: whether a loop loads one line ahead. */
INLINE bool loads_ahead(enum dtype type, size_t width) {
    return RUNS_IN_ORDER && type == REAL && width == STEP;
}

INLINE void load_terms(size_t lane, size_t width, unsigned flags, struct statistics s,
                       struct terms *by) {
    if (flags & SCALED) load(REAL, statistic(s, SCALE), lane, width, by->scale);
    if (flags & CENTRED) load(REAL, statistic(s, CENTRE), lane, width, by->centre);
    if (flags & SHIFTED) load(REAL, statistic(s, SHIFT), lane, width, by->shift);
    if (flags & APPLIES) load(REAL, statistic(s, RSTD), lane, width, by->rstd);
}

/* ---- Sums ---- */

/* Sets one sum of some lanes to `part`, or adds that with compensation. */
INLINE void add_to_lanes(size_t lane, size_t width, enum statistic sum, struct statistics s,
                         bool accumulates, const step part) {
    step total, compensation, rounded;
    if (!accumulates) {
        EACH_VECTOR(k) total[k] = part[k], compensation[k] = splat(0);
    } else if (sum == ABSMAX) {
        load(REAL, statistic(s, sum), lane, width, total);
        EACH_VECTOR(k) total[k] = max_magnitude(total[k], part[k]);
    } else {
        load(REAL, statistic(s, sum), lane, width, total);
        load(REAL, statistic(s, COMPENSATION + sum), lane, width, compensation);
        EACH_VECTOR(k)
            compensation[k] += part[k]; /* ADD_COMPENSATED, for the vectors side by side */
        EACH_VECTOR(k) rounded[k] = total[k] + compensation[k];
        EACH_VECTOR(k) total[k] = rounded[k] - total[k];
        EACH_VECTOR(k) compensation[k] -= total[k], total[k] = rounded[k];
    }
    store(REAL, statistic(s, sum), lane, width, total);
    if (sum != ABSMAX) store(REAL, statistic(s, COMPENSATION + sum), lane, width, compensation);
}

INLINE void sum_lines(size_t count, size_t width, unsigned flags, enum dtype type,
                      const struct terms *by, const char **x, ptrdiff_t stride, step sums[SUMS]) {
    step d[2];
    UNROLL(line, count) load(type, *x, 0, width, d[line]), *x += stride;
    UNROLL(line, count) deviate(flags, width, by, d[line]);
    UNROLL(line, count) accumulate(flags, width, d[line], sums);
}

INLINE void sum_down(size_t lane, size_t width, unsigned flags, enum dtype type,
                     const struct tile *lines, struct statistics statistics) {
    struct terms by = {0};
    step sums[SUMS];
    const char *x = lines->x.data + lane * element_size(type);
    ptrdiff_t stride = lines->x.stride;
    load_terms(lane, width, flags, statistics, &by);
    UNROLL(s, SUMS) fill(sums[s], 0);
    size_t pairs = loads_ahead(type, width) ? lines->rows / 2 : 0;
    for (size_t left = pairs; left; left--) sum_lines(2, width, flags, type, &by, &x, stride, sums);
    for (size_t left = lines->rows - 2 * pairs; left; left--)
        sum_lines(1, width, flags, type, &by, &x, stride, sums);
    UNROLL(s, SUMS)
        if (flags & 1 << s) add_to_lanes(lane, width, s, statistics, lines->accumulates, sums[s]);
}

MICROKERNEL(sum_columns) {
    const struct tile lines = *tile; /* a copy that no store can alias */
    (void)y_type;
    IN_STEPS(lines.length, sum_down, flags, x_type, &lines, statistics);
}

/* ---- Apply. It has both parameters, or neither. ---- */

INLINE void apply_down(size_t lane, size_t width, unsigned flags, enum dtype x_type,
                       enum dtype y_type, const struct tile *lines, struct statistics statistics) {
    struct terms by = {0};
    step z, next = {0};
    const char *x = lines->x.data + lane * element_size(x_type);
    char *y = lines->y.data + lane * element_size(y_type);
    load_terms(lane, width, flags, statistics, &by);
    if (flags & AFFINE && !(flags & (UNIFORM | PER_ELEMENT)))
        load(REAL, lines->weight.data, lane, width, by.weight);
    bool ahead = loads_ahead(x_type, width);
    if (ahead) load(x_type, x, 0, width, next);
    for (size_t line = 0; line < lines->rows; line++) {
        if (ahead)
            EACH_VECTOR(k) z[k] = next[k];
        else
            load(x_type, x, 0, width, z);
        if (flags & UNIFORM) {
            fill(by.weight, ((const unaligned_real *)lines->weight.data)[line]);
            fill(by.bias, ((const unaligned_real *)lines->bias.data)[line]);
        } else if (flags & PER_ELEMENT) {
            load(REAL, row_at(&lines->weight, line), lane, width, by.weight);
            load(REAL, row_at(&lines->bias, line), lane, width, by.bias);
        } else if (flags & AFFINE) { /* each time, since a multiply-add may overwrite it */
            load(REAL, lines->bias.data, lane, width, by.bias);
        }
        transform(flags, width, &by, z);
        x += lines->x.stride;
        if (ahead && line + 1 == lines->rows) return store(y_type, y, 0, width, z);
        if (ahead) load(x_type, x, 0, width, next);
        store(y_type, y, 0, width, z);
        y += lines->y.stride;
    }
}

MICROKERNEL(apply_columns) {
    const struct tile lines = *tile;
    assert((flags & AFFINE) == 0 || (flags & AFFINE) == AFFINE);
    IN_STEPS(lines.length, apply_down, flags, x_type, y_type, &lines, statistics);
}
