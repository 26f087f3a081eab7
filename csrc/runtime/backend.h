/* A backend is the kernels of one instruction set. */
#pragma once

#include <stdatomic.h>

#include "kernel/matrix.h"
#include "kernel/tile.h"

struct backend {
    const char *name;
    const struct kernels *float32, *float64;
    size_t narrow; /* up to so many columns the general kernel is the faster */
    matrix_kernel *matrix_norm_row, *rms_norm_row;
};

/* The backends that this CPU can run, fastest first; NULL past the last. */
const struct backend *armnorm_available_backend(size_t index);
const char *armnorm_why_no_neon(void); /* a clause to follow "because"; NULL if NEON can run */

extern const struct backend *_Atomic armnorm_selected_backend; /* at first the fastest */

static inline const struct backend *current_backend(void) {
    return atomic_load_explicit(&armnorm_selected_backend, memory_order_relaxed);
}

/* Normalises a tile in rows, in float, with the matrix kernels where they fit. It modifies the
 * tile. */
void armnorm_run_float_rows(const struct backend *backend, struct tile *tile);

/* The size of y from which a job is beyond the cache. x86-64 then writes around it, which only pays
 * past a large last level. ARM only prefetches, and a Raspberry Pi's last level is 0.5 to 2 MB. */
#ifdef __x86_64__
enum { CACHE_BYTES = 16 << 20 };
#else
enum { CACHE_BYTES = 1 << 20 };
#endif
