/* A backend's last include, which makes its table of general kernels.
 *
 * Needs what dispatch-inl.h lists, and KERNELS as the table's name. */
#pragma once

#include "kernel/columns-inl.h"
#include "kernel/short_rows-inl.h"

NOINLINE void normalize_rows(const struct tile *tile) {
    assert(tile->rows && tile->length && element_size(tile->x.type) <= sizeof(real));
    assert(tile->parts <= 1 || tile->length / tile->parts > SHORT_ROW);
    if (tile->length <= IN_REGISTERS)
        normalize_short_rows(tile);
    else
        normalize_batches(tile);
}

const struct kernels KERNELS = {normalize_rows, normalize_columns, run_add, run_map,
                                sizeof(struct strip)};
