/* The general kernel for rows that lie side by side, as in channels-first layer norm, channels-last
 * group norm and axis=0. Nothing is transposed. It sums, checks and applies as rows-inl.h does,
 * with the whole tile, a strip of lanes, as its batch. The microkernels keep statistics by lane,
 * and the check keeps them by row. */
#pragma once

enum {
    SUM_LINES = 16,    /* at a time: few enough streams for a hardware prefetcher */
    APPLY_LINES = 8,   /* as many streams again, half of them written */
    CLOSE_LINES = 128, /* elements apart */
    PANEL_ELEMENTS = SUM_LINES * STRIP_LANES, /* the most that a panel has */
    LARGE_STRIP = 1 << 20,                    /* elements */
    FOLD = STRIP_LANES / NARROW_STRIP,        /* lines of a narrow strip that are taken as one */
    /* An odd number of cache lines, so that a lane's statistics do not compete for one set. */
    PITCH = STRIP_LANES + CACHE_LINE / sizeof(real),
};

struct strip {
    struct tile tile;   /* whose x becomes the total, once the residual is added */
    size_t lanes, fold; /* in a line, and lines taken as one */
    size_t lines, segments, segment_lines;
    unsigned flags;                                        /* of the microkernel in hand */
    real parameters[2][PITCH];                             /* those that all lines share */
    real by_row[STATISTICS_OF_ROW][PITCH];                 /* only if a row has several lanes */
    real by_lane[MAX_SEGMENTS][STATISTICS_OF_LANE][PITCH]; /* the first ends with the totals */
};

INLINE struct statistics of_segment(struct strip *strip, size_t segment) {
    return (struct statistics){*strip->by_lane[segment], PITCH};
}

INLINE struct statistics of_rows(struct strip *strip) {
    return (struct statistics){strip->tile.group == 1 ? **strip->by_lane : *strip->by_row, PITCH};
}

/* ---- The microkernels, over a segment of the lines ---- */

INLINE size_t segment_start(const struct strip *strip, size_t segment) {
    return smaller(segment * strip->segment_lines, strip->lines);
}

/* Points a panel at up to `most` folded lines, from line `from` on. Only the arrays in `roles` are
 * moved. Returns the line after the panel. */
INLINE size_t take_lines(struct tile *panel, unsigned roles, const struct strip *strip, size_t from,
                         size_t to, size_t most) {
    const struct tile *tile = &strip->tile;
    size_t fold = smaller(strip->fold, to - from); /* the last folded line may be short */
    UNROLL(role, ROLES)
        if (roles & BIT(role) && tile->arrays[role].data) {
            panel->arrays[role].data = row_at(&tile->arrays[role], from);
            panel->arrays[role].stride = (ptrdiff_t)fold * tile->arrays[role].stride;
        }
    panel->lanes = fold * strip->lanes;
    panel->lines = smaller(fold == 1 ? to - from : (to - from) / fold, most);
    return from + panel->lines * fold;
}

/* Lines that are close together are one stream to a prefetcher, so a panel may have more of them.
 */
INLINE bool has_close_lines(const struct strip *strip) {
    const struct array *x = &strip->tile.x;
    size_t apart = larger((size_t)__builtin_labs(x->stride) / element_size(x->type), strip->lanes);
    return apart * strip->fold <= CLOSE_LINES;
}

NOINLINE void sum_segment(void *context, size_t segment, size_t worker) {
    struct strip *strip = context;
    struct tile panel = strip->tile;
    size_t from = segment_start(strip, segment), to = segment_start(strip, segment + 1);
    assert(to - from >= strip->fold); /* so that the first lines set every lane */
    char gathered[PANEL_ELEMENTS + MASK_SLACK];
    size_t most = has_close_lines(strip) ? BLOCK_TERMS : SUM_LINES;
    for (panel.accumulates = false; from < to; panel.accumulates = true) {
        if (strip->flags & INTO_Y) take_lines(&panel, BIT(Y), strip, from, to, most);
        from = take_lines(&panel, BIT(X) | BIT(RESIDUAL) | BIT(TOTAL) | BIT(WHERE), strip, from, to,
                          most);
        panel.x.type = strip->tile.x.type;
        if (panel.residual.data) run_add(&panel), panel.x = panel.total;
        if (strip->tile.scattered) gather_mask(&panel, gathered);
        sum_tile(strip->flags, &panel, of_segment(strip, segment));
    }
    (void)worker;
}

NOINLINE void apply_segment(void *context, size_t segment, size_t worker) {
    struct strip *strip = context;
    struct tile panel = strip->tile;
    size_t from = segment_start(strip, segment), to = segment_start(strip, segment + 1);
    char gathered[PANEL_ELEMENTS + MASK_SLACK];
    bool own_parameters = !panel.uniform && !shares_parameters(&panel);
    /* A call takes 256 elements or so. A large strip comes from memory, which is fastest in its own
     * order, so it gets no more lines than that needs. */
    size_t width = strip->fold * strip->lanes, most = smaller(divide_up(256, width), BATCH_ROWS);
    if (strip->lines * strip->lanes <= LARGE_STRIP) most = larger(most, APPLY_LINES);
    if (has_close_lines(strip)) most = larger(most, BLOCK_TERMS);
    if (own_parameters) most = smaller(most, STRIP_LANES / width);
    while (from < to) {
        if (panel.uniform || own_parameters) take_lines(&panel, PARAMETERS, strip, from, to, most);
        from = take_lines(&panel, BIT(X) | BIT(Y) | BIT(GATE) | BIT(WHERE), strip, from, to, most);
        if (strip->tile.scattered) gather_mask(&panel, gathered);
        apply_tile(strip->flags, &panel, of_segment(strip, 0));
    }
    (void)worker;
}

/* ---- Between lanes and rows ---- */

INLINE void merge_step(size_t lane, size_t width, enum statistic sum, struct statistics into,
                       const real *part) {
    step terms;
    load(REAL, part, lane, width, terms);
    add_to_lanes(lane, width, sum, into, true, terms);
}

/* First the segments and the folded lines add up lane by lane, and then a row's lanes. */
NOINLINE void reduce_to_rows(struct strip *strip, enum statistic sum) {
    size_t lanes = strip->lanes, group = strip->tile.group, fold = strip->fold;
    for (size_t i = 1; i < strip->segments * fold; i++) {
        const real *part = strip->by_lane[i / fold][sum] + i % fold * lanes;
        IN_STEPS(lanes, merge_step, sum, of_segment(strip, 0), part);
    }
    for (size_t row = 0; group > 1 && row < strip->tile.rows; row++)
        strip->by_row[sum][row] = total_of(sum, strip->by_lane[0][sum] + row * group, group, 1);
    for (size_t row = strip->tile.rows; row % LANES; row++)
        statistic(of_rows(strip), sum)[row] = padding(sum);
}

/* Repeats the values of a line's lanes for each line that is folded after it. */
INLINE void repeat_for_folded_lines(const struct strip *strip, real *by_lane) {
    for (size_t line = 1; line < strip->fold; line++)
        memcpy(by_lane + line * strip->lanes, by_lane, strip->lanes * sizeof(real));
}

/* From the rows to their lanes. While summing, each segment reads a copy of its own. */
NOINLINE void broadcast(struct strip *strip, enum statistic which) {
    real *first = strip->by_lane[0][which], *by_lane = first;
    for (size_t row = 0, group = strip->tile.group; group > 1 && row < strip->tile.rows; row++)
        for (size_t k = 0; k < group; k++) *by_lane++ = strip->by_row[which][row];
    repeat_for_folded_lines(strip, first);
    for (size_t segment = 1; !(strip->flags & APPLIES) && segment < strip->segments; segment++)
        memcpy(strip->by_lane[segment][which], first, strip->fold * strip->lanes * sizeof(real));
}

INLINE void run_on_segments(struct strip *strip, task_function *run, unsigned flags) {
    strip->flags = flags | IN_COLUMNS;
    EACH_TERM(term) broadcast(strip, term);
    parallel_for(strip->tile.team, run, strip, strip->segments);
}

/* ---- A whole strip ---- */

NOINLINE void sum_strip(const struct fallback *fallback, unsigned flags) {
    struct strip *strip = fallback->context;
    run_on_segments(strip, sum_segment, flags);
    EACH_SUM(sum) reduce_to_rows(strip, sum);
}

INLINE void lay_out(struct strip *strip, const struct tile *tile) {
    strip->tile = *tile;
    size_t lanes = strip->lanes = tile->rows * tile->group;
    size_t lines = strip->lines = tile->length / tile->group;
    assert(lanes <= STRIP_LANES);

    bool folds =
        lanes < NARROW_STRIP && lines >= 4 * FOLD && !tile->uniform && shares_parameters(tile);
    for (enum role role = X; folds && role < ROLES; role++)
        if (BIT(role) & VALUES && tile->arrays[role].data)
            folds = is_dense(&tile->arrays[role], lanes);
    size_t fold = strip->fold = folds ? FOLD : 1;
    /* Rounding the segments up may leave the last one less than a folded line. */
    strip->segments = count_segments(lines * lanes) + 1;
    do strip->segment_lines = divide_up(lines, --strip->segments * fold) * fold;
    while (lines < (strip->segments - 1) * strip->segment_lines + fold);
}

/* A parameter that all lines share gets a value for each lane, even if it is missing. */
INLINE void repeat_parameters(struct strip *strip) {
    size_t lanes = strip->lanes;
    for (enum role role = WEIGHT; role <= BIAS; role++) {
        struct array *parameter = &strip->tile.arrays[role];
        real *own = strip->parameters[role - WEIGHT];
        if (strip->tile.uniform) parameter->stride = sizeof(real);
        if (parameter->stride) continue;
        if (parameter->data) memcpy(own, parameter->data, lanes * sizeof(real));
        for (size_t lane = 0; !parameter->data && lane < lanes; lane++)
            own[lane] = role == BIAS ? -0.0f : 1;
        repeat_for_folded_lines(strip, own);
        *parameter = (struct array){(char *)own, REAL, 0};
    }
}

/* Among many very short rows some would fail the first check by chance, so all go without it. */
INLINE unsigned recentre_all(const struct fallback *fallback) {
    const struct tile *tile = fallback->tile;
    vec per_element = splat(1 / (real)tile->length);
    EACH_ROW_VECTOR(row, fallback) {
        struct statistics own = from_row(fallback->statistics, row);
        if (tile->masked) per_element = 1 / LANES_OF(own, COUNT);
        LANES_OF(own, CENTRE) = LANES_OF(own, SUM) * per_element;
        LANES_OF(own, SHIFT) = LANES_OF(own, RSTD) = LANES_OF(own, ACCURATE) = splat(0);
    }
    return recentre_rows(fallback);
}

NOINLINE void normalize_columns(const struct tile *given, void *scratch) {
    enum { SHORT_COLUMN = 20 };
    struct strip *strip = scratch;
    struct tile *tile = &strip->tile;
    lay_out(strip, given);
    if (has_parameters(tile)) repeat_parameters(strip);
    struct fallback fallback = {tile, of_rows(strip), sum_strip, strip};
    unsigned flags = tile->operation == LAYER_NORM ? APPLIES | CENTRED : APPLIES;

    bool into_y = converts_into_y(tile) && !tile->residual.data;
    sum_strip(&fallback, first_sums_of(tile) | (into_y ? INTO_Y : 0));
    if (into_y) tile->x = tile->y;
    if (tile->residual.data) tile->x = tile->total, tile->residual.data = tile->total.data = NULL;
    if (tile->operation == LAYER_NORM && tile->length <= SHORT_COLUMN)
        flags |= recentre_all(&fallback);
    else if (!check_rows(tile, fallback.statistics, 1 / (real)tile->length))
        flags |= fall_back(&fallback);

    if (has_parameters(tile) && !tile->uniform)
        flags |= CENTRED | AFFINE;
    else if (has_parameters(tile) || flags & SHIFTED)
        flags |= CENTRED | AFFINE | UNIFORM;
    run_on_segments(strip, apply_segment, flags);
}
