/* The sum microkernels. A row has four accumulators for each kind of sum, one to each vector of a
 * step. It is added up in the order of matrix_norm_row.c, whether it is alone or among others. */
#pragma once

struct summing {
    struct cursor x, residual, reals; /* the last is the total, or the widened x */
    struct terms by;
    struct masking masking;
    vec fresh; /* in the tail: 1 in the lanes that were not summed already, and else 0 */
    step sums[SUMS][ROWS_TOGETHER];
};

/* A step's position in its block. The tail is a last vector, some of whose lanes were summed
 * already. */
enum position { FIRST, LATER, TAIL };

INLINE void add_residual(enum dtype type, struct microtile mt, struct cursor *residual, vec d[]) {
    EACH_STEP(i) {
        step addend;
        if (type == REAL)
            load_next(REAL, residual, mt, row_of(mt, i), true, addend);
        else /* the widened x leaves no room for a load of a whole step */
            UNROLL(k, per_step(mt))
                load_next(REAL, residual, in_rows(1, 1, LANES), row_of(mt, i), true, addend + k);
        /* Without the barrier, clang leaves the additions until the registers have run out. */
        UNROLL(k, per_step(mt)) d[i + k] = OPAQUE_VECTOR(d[i + k] + addend[k]);
    }
}

INLINE void sum_microtile(unsigned flags, enum dtype type, struct microtile mt,
                          enum position position, struct summing *at) {
    vec d[MICROTILE_VECTORS] = {0}, x[MICROTILE_VECTORS], sizes[MICROTILE_VECTORS];
    load_microtile(type, &at->x, mt, d);
    if (sum_packed(flags, type, mt, position == FIRST, d, at->sums)) return;
    unpack_microtile(type, mt, d);
    if (flags & ADDS) add_residual(type, mt, &at->residual, d);
    EACH_OF_MICROTILE(i) x[i] = d[i];
    lane_mask counted[MICROTILE_VECTORS] = {0};
    if (flags & MASKED) load_counted(mt, &at->masking, x, counted);
    deviate(flags, mt, &at->by, d);
    EACH_OF_MICROTILE(i) {
        if (position == TAIL) d[i] *= at->fresh, counted[i] &= at->fresh != 0;
        if (flags & MASKED) d[i] = (vec)((lane_mask)d[i] & counted[i]);
        sizes[i] = flags & (ABSOLUTE | TAKES_ABSMAX) ? absolute(d[i]) : d[i];
    }
    EACH_STEP(i)
        EACH_SUM(sum)
            UNROLL(k, per_step(mt)) {
                vec term = sum == ABSMAX || flags & ABSOLUTE ? sizes[i + k] : d[i + k];
                if (sum == COUNT) term = (vec)counted[i + k];
                if (position == FIRST && sum != SQUARES && flags != MOMENTS)
                    term = copy_register(term);
                vec *own = &at->sums[sum][mt.in_columns ? 0 : row_of(mt, i)][k];
                *own = accumulate(sum, position == FIRST, *own, term);
            }
    if (flags & (ADDS | WIDENS)) store_microtile(REAL, &at->reals, mt, x);
}

/* ---- In rows ---- */

INLINE void move_sums_along(unsigned flags, enum dtype type, size_t mr, ptrdiff_t columns,
                            struct summing *at) {
    move_along(&at->x, type, mr, columns);
    if (flags & ADDS) move_along(&at->residual, REAL, mr, columns);
    if (flags & (ADDS | WIDENS)) move_along(&at->reals, REAL, mr, columns);
}

INLINE void sum_steps(unsigned flags, enum dtype type, struct microtile mt, enum position position,
                      struct summing *at) {
    UNROLL(half, halves_of(mt)) sum_microtile(flags, type, half_of(mt, half), position, at);
    if (!mt.in_columns) move_sums_along(flags, type, mt.mr, 0, at);
}

/* Sums `left` columns into each row's first accumulators, in iterations like `loop`. It prefetches
 * so many rows `ahead`, if any. */
INLINE void sum_block(unsigned flags, enum dtype type, struct microtile loop, size_t left,
                      size_t ahead, struct summing *at) {
    size_t mr = loop.mr, iteration = loop.steps / mr * STEP;
    struct microtile one_step = in_rows(mr, mr, STEP), one_vector = in_rows(mr, mr, LANES);
    if (mr > 1 || left >= STEP)
        sum_steps(flags, type, one_step, FIRST, at), left -= STEP;
    else
        UNROLL(i, SUMS * STEP_VECTORS) at->sums[i / STEP_VECTORS][0][i % STEP_VECTORS] = splat(0);
    if (UNLIKELY(ahead))
        for (;; left -= STEP) {
            prefetch_step(type, &at->x, mr, ahead);
            if (flags & ADDS) prefetch_step(REAL, &at->residual, mr, ahead);
            if (left < STEP) break;
            sum_steps(flags, type, one_step, LATER, at);
        }
    for (; left >= iteration; left -= iteration) sum_steps(flags, type, loop, LATER, at);
    for (; iteration > STEP && left >= STEP; left -= STEP)
        sum_steps(flags, type, one_step, LATER, at);
    EACH_SUM(sum)
        UNROLL(r, mr) {
            vec *v = at->sums[sum][r];
            order_packed_sums(type, v);
            v[0] = combine(sum, combine(sum, v[0], v[1]), combine(sum, v[2], v[3]));
        }

    for (; left >= LANES; left -= LANES) sum_steps(flags, type, one_vector, LATER, at);
    if (!(flags & ADDS) && UNLIKELY(left)) {
        at->fresh = last_lanes(left);
        move_sums_along(flags, type, mr, (ptrdiff_t)left - LANES, at);
        if (flags & MASKED) move_mask_along(&at->masking, (ptrdiff_t)left - LANES);
        sum_steps(flags, type, one_vector, TAIL, at);
    }
}

/* Reduces each row's accumulator to a lane. With MOMENTS the squares come first, then the sums. */
INLINE vec reduce_rows(unsigned flags, size_t mr, const struct summing *at) {
    vec all[2 * ROWS_TOGETHER] = {0};
    size_t count = 0;
    EACH_SUM(sum)
        UNROLL(r, mr) all[count++] = at->sums[sum][r][0];
    across_lanes(flags == TAKES_ABSMAX ? ABSMAX : SUM, flags == MOMENTS ? 2 * mr : mr, all);
    return all[0];
}

/* Rows `from` to `to` of a tile. The last block of each has at least one whole step. */
INLINE void sum_range(unsigned flags, enum dtype type, struct microtile loop,
                      const struct tile *tile, size_t from, size_t to, struct statistics s) {
    if (from == to) return;
    size_t mr = loop.mr, length = tile->length,
           ahead = tile->beyond_cache && !LEAN ? tile->rows : 0;
    struct summing at = {.x = cursor_at(&tile->x, from, 0)};
    if (flags & ADDS) at.residual = cursor_at(&tile->residual, from, 0);
    struct array widened = in_buffer((real *)tile->widened, length);
    if (flags & (ADDS | WIDENS))
        at.reals = cursor_at(flags & ADDS ? &tile->total : &widened, from, 0);
    if (flags & MASKED) at.masking = masking_at(flags, tile, from, 0);
    if (flags & CENTRED && mr > 1) at.by.ones = OPAQUE_VECTOR(splat(1));
    for (size_t row = from; row < to; row += mr) {
        next_rows(&at.x, mr);
        if (flags & ADDS) next_rows(&at.residual, mr);
        if (flags & (ADDS | WIDENS)) next_rows(&at.reals, mr);
        if (flags & MASKED) next_mask_row(&at.masking);
        load_terms(flags, loop, from_row(s, row), &at.by);
        vec total = splat(0), compensation = total, absmax = total;
        size_t count = 0;
        for (size_t left = length;; left -= BLOCK) {
            bool last = left < BLOCK + STEP;
            sum_block(flags, type, loop, last ? left : BLOCK, ahead, &at);
            if (flags & TAKES_ABSMAX)
                absmax = max_magnitude(absmax, reduce_rows(TAKES_ABSMAX, mr, &at));
            if (flags & TAKES_COUNT)
                UNROLL(lane, LANES) count -= (size_t)((lane_mask)at.sums[COUNT][0][0])[lane];
            vec block = flags & MOMENTS ? reduce_rows(flags & MOMENTS, mr, &at) : total;
            if (flags & MOMENTS && left == length)
                total = OPAQUE_VECTOR(block); /* this prevents if-conversion */
            else
                add_partial(SUM, LANES, &total, &compensation, &block);
            if (last) break;
        }
        EACH_SUM(sum) {
            size_t first = sum == SUM && flags & TAKES_SQUARES ? mr : 0;
            UNROLL(r, mr)
                statistic(s, sum)[row + r] = sum == ABSMAX  ? absmax[r]
                                             : sum == COUNT ? (real)count
                                                            : total[first + r];
        }
    }
}

MICROKERNEL(sum_rows) {
    /* 16 accumulators cover the latency of a multiply-add on every core, and leave registers for
     * the loads: four rows with one kind of sum, or two rows with both. */
    size_t mr = together > 1 && (flags & MOMENTS) == MOMENTS ? together / 2 : together;
    bool common = mr > 1 && (x_type == REAL || flags & TAKES_SQUARES);
    size_t rows = tile->rows, bulk = common ? rows - rows % mr : 0;
    assert(tile->length >= (mr > 1 ? STEP : LANES));
    assert(tile->length % LANES == 0 || !(flags & ADDS));
    sum_range(flags, x_type, in_rows(mr, together, STEP), tile, 0, bulk, statistics);
    sum_range(flags, x_type, in_rows(1, together, STEP), tile, bulk, rows, statistics);
    (void)y_type;
}

/* ---- In columns. The tile is a panel. A step of lanes goes down all its lines, with the lanes'
 * statistics in registers. ---- */

/* After a lane's statistics comes what rounding has taken from each of its sums but ABSMAX. */
enum { COMPENSATION = STATISTICS_OF_ROW, STATISTICS_OF_LANE = COMPENSATION + ABSMAX };

/* Sets one sum of some lanes to `part`, or adds that with compensation. */
INLINE void add_to_lanes(size_t lane, size_t width, enum statistic sum, struct statistics s,
                         bool accumulates, const step part) {
    step total, compensation = {0};
    EACH_VECTOR(k) total[k] = part[k];
    if (accumulates) {
        load(REAL, statistic(s, sum), lane, width, total);
        if (sum != ABSMAX) load(REAL, statistic(s, COMPENSATION + sum), lane, width, compensation);
        add_partial(sum, width, total, compensation, part);
    }
    store(REAL, statistic(s, sum), lane, width, total);
    if (sum != ABSMAX) store(REAL, statistic(s, COMPENSATION + sum), lane, width, compensation);
}

INLINE void sum_down(size_t lane, size_t width, unsigned flags, enum dtype type, size_t together,
                     const struct tile *panel, struct statistics s) {
    struct summing at = {.x = cursor_at(&panel->x, 0, lane * element_size(type))};
    size_t left = panel->lines;
    if (flags & MASKED) at.masking = masking_at(flags, panel, 0, lane);
    load_terms(flags, in_columns(1, width), from_row(s, lane), &at.by);
    if (together > 1 && type == REAL && width == STEP)
        for (; left >= together; left -= together)
            sum_steps(flags, type, in_columns(together, STEP), LATER, &at);
    for (; left; left--) sum_steps(flags, type, in_columns(1, width), LATER, &at);
    if (flags & TAKES_COUNT)
        EACH_VECTOR(k) at.sums[COUNT][0][k] = count_of(at.sums[COUNT][0][k]);
    EACH_SUM(sum) add_to_lanes(lane, width, sum, s, panel->accumulates, at.sums[sum][0]);
}

MICROKERNEL(sum_columns) {
    const struct tile panel = *tile; /* a copy that no store can alias */
    IN_STEPS(panel.lanes, sum_down, flags & ~(ADDS | WIDENS), x_type, together, &panel, statistics);
    (void)y_type;
}
