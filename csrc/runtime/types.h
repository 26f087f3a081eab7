/* What the runtime knows of an enum armnorm_type, with or without ARMNORM_SWAPPED. */
#pragma once

#include "armnorm.h"
#include "kernel/tile.h"

static inline int unswapped(int type) { return type & ~ARMNORM_SWAPPED; }

static inline bool is_float(int type) { return unswapped(type) <= ARMNORM_FLOAT64; }

static inline size_t type_size(int type) { return element_size(unswapped(type)); }

/* The type in which a kernel is given an input's values. */
static inline enum dtype read_as(int type) {
    return is_float(type) ? (enum dtype)unswapped(type) : FLOAT64;
}

/* A sort key: |stride| - 1, so that a broadcast axis's 0 wraps around and counts as slowest.
 */
static inline size_t reach(ptrdiff_t stride) { return (size_t)(stride < 0 ? -stride : stride) - 1; }
