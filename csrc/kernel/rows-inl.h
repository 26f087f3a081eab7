/* The general kernel for a tile in rows. A batch at a time:
 *
 *     sum  ->  check the accuracy  ->  fall back, for the rows that fail  ->  apply
 *
 * Each row is checked alone and summed in an order that its length fixes, and every variant of
 * apply gives it the same bits. So they do not depend on the rows around it. */
#pragma once

/* Each thread calls this after its last apply. */
INLINE void finish_streaming(const struct tile *tile) {
#ifdef HAS_STREAMING
    if (tile->beyond_cache) fence_streams();
#endif
    (void)tile;
}

/* ---- A row so long that threads may share it, a segment to a task ---- */

struct long_row {
    unsigned flags; /* of sums or apply, or ELEMENTWISE to add the residual */
    const struct tile *tile;
    struct statistics statistics;
    real sums[MAX_SEGMENTS][STATISTICS_OF_ROW];
};

/* Apply takes the row's parts as rows. If those are many, a segment has some of them whole. */
INLINE void slice_segment(struct tile *part, const struct long_row *row, size_t segment) {
    enum { AHEAD = 4096 }; /* bytes */
    struct tile whole = *row->tile;
    size_t segments = count_segments(whole.length);
    if (row->flags & APPLIES) split_row(&whole);
    if (whole.rows >= segments) {
        size_t first = segment * whole.rows / segments;
        slice_rows(part, &whole, first, (segment + 1) * whole.rows / segments - first);
    } else {
        size_t length = divide_up(whole.length, segments * STEP) * STEP, from = segment * length;
        slice_columns(part, &whole, from, smaller(length, whole.length - from));
    }
    /* The microkernels prefetch a stride ahead, and what comes next here is more of this row. */
    if (part->rows == 1) part->x.stride = part->y.stride = part->residual.stride = AHEAD;
}

NOINLINE void run_segment(void *context, size_t segment, size_t worker) {
    struct long_row *row = context;
    struct tile part;
    slice_segment(&part, row, segment);
    if (row->flags & ELEMENTWISE) {
        run_add(&part);
    } else if (row->flags & APPLIES) {
        apply_split_row(row->flags, &part, row->statistics);
        finish_streaming(&part);
    } else {
        unsigned flags = row->flags;
        EACH_TERM(term) row->sums[segment][term] = *statistic(row->statistics, term);
        sum_tile(flags, &part, (struct statistics){row->sums[segment], 1});
    }
    (void)worker;
}

NOINLINE void run_segments(unsigned flags, const struct tile *tile, struct statistics statistics) {
    struct long_row row = {flags, tile, statistics, {{0}}};
    size_t segments = count_segments(tile->length);
    assert(tile->rows == 1);
    parallel_for(tile->team, run_segment, &row, segments);
    EACH_SUM(sum)
        *statistic(statistics, sum) = total_of(sum, &row.sums[0][sum], segments, STATISTICS_OF_ROW);
}

/* ---- One batch ---- */

INLINE void sum_batch(unsigned flags, const struct tile *batch, struct statistics s) {
    if (UNLIKELY(batch->length >= LONG_ROW)) return run_segments(flags, batch, s);
    sum_tile(flags, batch, s);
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

INLINE void apply_batch(unsigned flags, const struct tile *batch, struct statistics s) {
    if (UNLIKELY(batch->length >= LONG_ROW))
        run_segments(flags, batch, s);
    else if (batch->parts <= 1)
        apply_tile(flags, batch, s);
    else
        (batch->parts < batch->rows ? apply_part_by_part : apply_row_by_row)(flags, batch, s);
}

/* Sums each run of rows that are not accurate. */
NOINLINE void sum_rows_again(const struct fallback *fallback, unsigned flags) {
    const struct tile *batch = fallback->tile;
    struct statistics s = fallback->statistics;
    for (size_t row = 0, end = 0; end < batch->rows; row = ++end) {
        while (end < batch->rows && !is_accurate(s, end)) end++;
        if (end == row) continue;
        struct tile run;
        bool whole = end - row == batch->rows;
        if (!whole) slice_rows(&run, batch, row, end - row);
        sum_batch(flags, whole ? batch : &run, from_row(s, row));
    }
}

/* Squares cannot tell zeros, such as padding, from values too small to square, so L2 norm would
 * read them twice. A batch that starts with zeros is tested for them first instead. */
INLINE bool is_padding(const struct tile *batch, struct statistics s) {
    step first;
    if (is_integer(batch->x.type)) return false;
    load(batch->x.type, batch->x.data, 0, LANES, first);
    if (sum_lanes(absolute(first[0])) != 0) return false;
    sum_batch(TAKES_ABSMAX, batch, s);
    for (size_t row = 0; row < batch->rows; row++)
        if (statistic(s, ABSMAX)[row] != 0) return false;
    for (size_t row = 0; row < batch->rows; row++) {
        statistic(s, CENTRE)[row] = statistic(s, RSTD)[row] = 0;
        report_row(batch, row, 0, 0, 0);
    }
    return true;
}

/* `how` is ADDS, WIDENS, INTO_Y or 0. What the first sums then write takes the place of x. */
NOINLINE void normalize_batch(struct tile *batch, unsigned how) {
    real room[STATISTICS_OF_ROW][BATCH_ROWS], per_element = 1 / (real)batch->length;
    struct statistics s = {*room, BATCH_ROWS};
    if (batch->rows % LANES)
        UNROLL(sum, SUMS)
            LANES_OF(from_row(s, batch->rows / LANES * LANES), sum) = splat(padding(sum));
    unsigned flags = 0;
    if (batch->operation != L2_NORM || !is_padding(batch, s)) {
        sum_batch(first_sums_of(batch) | how, batch, s);
        if (how)
            batch->x = how == ADDS     ? batch->total
                       : how == INTO_Y ? batch->y
                                       : in_buffer((real *)batch->widened, batch->length);
        if (UNLIKELY(!check_rows(batch, s, per_element)))
            flags = fall_back(&(struct fallback){batch, s, sum_rows_again, NULL});
    }
    apply_batch(apply_flags(batch, flags), batch, s);
}

/* ---- What comes before the sums ---- */

enum { WIDENED_ELEMENTS = 2 * BUFFERED };

INLINE bool widens_x(const struct tile *batch) {
    return WIDENS_FLOAT16_ONCE && batch->x.type == FLOAT16 &&
           batch->rows * batch->length <= WIDENED_ELEMENTS &&
           (batch->y.type != FLOAT16 || !HAS_EXTENSION(FLOAT16));
}

NOINLINE void widen_and_normalize(struct tile *batch) {
    LINE_ALIGNED real widened[WIDENED_ELEMENTS];
    batch->widened = (char *)widened;
    normalize_batch(batch, WIDENS);
    batch->widened = NULL;
}

/* A batch that fits has its x converted and its mask gathered once, for all the passes. */
NOINLINE void convert_and_normalize(const struct tile *given) {
    LINE_ALIGNED real converted[WIDENED_ELEMENTS];
    char mask_buffer[WIDENED_ELEMENTS + MASK_SLACK];
    struct tile batch = *given;
    if (batch.rows * batch.length <= WIDENED_ELEMENTS) {
        bool direct = !has_parameters(&batch) && integer_variant(first_sums_of(&batch), &batch);
        if (sums_converted_x(&batch) && !direct) to_buffer(&batch, &batch.x, converted);
        if (batch.scattered) gather_mask(&batch, mask_buffer);
    }
    normalize_batch(&batch, converts_into_y(&batch) ? INTO_Y : 0);
}

INLINE bool adds_while_summing(const struct tile *batch) {
    return batch->residual.type == REAL && batch->total.type == REAL && !sums_converted_x(batch) &&
           batch->length % LANES == 0 &&
           (batch->operation == LAYER_NORM || batch->operation == RMS_NORM);
}

/* This may leave the batch's x changed. */
INLINE void prepare_and_normalize(struct tile *batch) {
    if (batch->residual.data) {
        if (adds_while_summing(batch)) return normalize_batch(batch, ADDS);
        if (batch->length >= LONG_ROW)
            run_segments(ELEMENTWISE, batch, (struct statistics){0});
        else
            run_add(batch);
        batch->x = batch->total;
    }
    if (UNLIKELY(batch->masked || sums_converted_x(batch))) return convert_and_normalize(batch);
    if (widens_x(batch)) return widen_and_normalize(batch);
    normalize_batch(batch, 0);
}

/* ---- A whole tile ---- */

/* A batch spreads the cost of the calls and the square root, and should still be in L1 when it is
 * applied. Four longer rows are taken together all the same while they fit L2, as reading the
 * parameters once for the four saves as much as that loses. */
INLINE size_t rows_per_batch(const struct tile *tile) {
    enum { L1_ELEMENTS = 8192 / sizeof(real), L2_ELEMENTS = 16 * L1_ELEMENTS };
    size_t length = tile->length, rows = 4, elements = L1_ELEMENTS;
    if (length > L2_ELEMENTS / 4) return 1;
    if (tile->beyond_cache) {
        rows = ROWS_TOGETHER;
        elements = smaller(PREFETCHED_BYTES / element_size(tile->x.type), WIDENED_ELEMENTS);
    }
    if (UNLIKELY(tile->masked || sums_converted_x(tile))) /* see convert_and_normalize */
        while (rows > 1 && rows * length > WIDENED_ELEMENTS && length <= WIDENED_ELEMENTS)
            rows /= 2;
    while (rows < BATCH_ROWS && 2 * rows * length <= elements) rows *= 2;
    return rows;
}

INLINE void normalize_batches(const struct tile *tile) {
    struct tile batch = *tile;
    size_t left = tile->rows, most = rows_per_batch(tile);
    for (;; skip_rows(&batch, most)) {
        struct array x = batch.x;
        batch.rows = smaller(left, most);
        prepare_and_normalize(&batch);
        batch.x = x;
        if (!(left -= batch.rows)) return finish_streaming(tile);
    }
}
