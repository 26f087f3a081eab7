/* The general kernels, as templates over an instruction set's primitives. A backend defines the
 * primitives that vector-inl.h lists, and KERNELS as the name of its table. It includes this last.
 *
 * A backend may also define these, each of which is described in the file beside it:
 *
 *     REAL_IS_DOUBLE, VECTOR_BYTES, LEAN, FROM_FLOAT16    real-inl.h
 *     HAS_PACKED_STEPS                                    vector-inl.h
 *     HAS_INTEGER_LOADS                                   integers-inl.h
 *     HAS_BY_LANE, HAS_PACKED_ARITHMETIC                  microtile-inl.h
 *     HAS_STREAMING                                       apply-inl.h
 *     HAS_RECIPROCAL_STEPS                                activation-inl.h
 *     WANTS, HAS_EXTENSION                                variants-inl.h
 *
 * Each template below needs only those above it. */
#pragma once

// clang-format off
#include "kernel/real-inl.h"        /* the compute type, and single elements */
#include "kernel/vector-inl.h"      /* loads and stores of any type */
#include "kernel/integers-inl.h"
#include "kernel/flags-inl.h"       /* the formulas, and their optional terms */
#include "kernel/statistics-inl.h"  /* from sums to statistics, and the accuracy check */
#include "kernel/fallback-inl.h"    /* the rows that fail it */

#include "kernel/microtile-inl.h"   /* what the loops have in registers */
#include "kernel/mask-inl.h"
#include "kernel/sum-inl.h"         /* the loops */
#include "kernel/apply-inl.h"
#include "kernel/activation-inl.h"
#include "kernel/elementwise-inl.h"
#include "kernel/gate-inl.h"
#include "kernel/variants-inl.h"    /* their specialised copies */

#include "kernel/buffers-inl.h"     /* the tiles that no variant takes as they are */
#include "kernel/parts-inl.h"
#include "kernel/rows-inl.h"        /* the three algorithms */
#include "kernel/short_rows-inl.h"
#include "kernel/short_tiles-inl.h"
#include "kernel/columns-inl.h"
// clang-format on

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
