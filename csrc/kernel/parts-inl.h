/* Applying to rows of several parts, such as the channels of a group. The apply microkernels take
 * each part as a row. */
#pragma once

/* Makes rows of one row's parts. */
INLINE void split_row(struct tile *row) {
    row->rows = larger(row->parts, 1), row->length /= row->rows;
    UNROLL(role, ROLES)
        row->arrays[role].stride = BIT(role) & LIKE_X
                                       ? row->length * element_size(row->arrays[role].type)
                                       : row->uniform * sizeof(real);
}

/* Applies one row's statistics to the parts that split_row has made of it. It modifies `parts`. */
NOINLINE void apply_split_row(unsigned flags, struct tile *parts, struct statistics s) {
    real room[STATISTICS_OF_ROW][BATCH_ROWS];
    size_t left = parts->rows;
    EACH_TERM(which)
        for (size_t i = 0; i < smaller(left, BATCH_ROWS); i += LANES)
            store_vec(REAL, (char *)(room[which] + i), splat(*statistic(s, which)));
    for (;; skip_rows(parts, BATCH_ROWS)) {
        parts->rows = smaller(left, BATCH_ROWS);
        apply_tile(flags, parts, (struct statistics){*room, BATCH_ROWS});
        if (!(left -= parts->rows)) return;
    }
}

NOINLINE void apply_row_by_row(unsigned flags, const struct tile *tile, struct statistics s) {
    struct tile parts = *tile;
    split_row(&parts);
    for (size_t row = 0; row < tile->rows; row++) {
        UNROLL(role, ROLES)
            if (BIT(role) & (BIT(X) | BIT(Y) | BIT(GATE) | PARAMETERS) && tile->arrays[role].data)
                parts.arrays[role].data = row_at(&tile->arrays[role], row);
        parts.rows = tile->parts;
        apply_split_row(flags, &parts, from_row(s, row));
    }
}

/* One part of every row at a time takes fewer calls where rows outnumber parts. */
NOINLINE void apply_part_by_part(unsigned flags, const struct tile *tile, struct statistics s) {
    struct tile part = *tile;
    part.length /= tile->parts;
    for (size_t number = 0; number < tile->parts; number++) {
        apply_tile(flags, &part, s);
        skip_elements(&part, BIT(X) | BIT(Y) | BIT(GATE), part.length);
        if (tile->uniform) skip_elements(&part, PARAMETERS, 1);
    }
}
