/* A backend is the kernels of one instruction set. arch/backends.c has them all. */
#pragma once

#include <stdatomic.h>

#include "arch/cache.h"
#include "kernel/matrix.h"
#include "kernel/tile.h"

struct backend {
    const char *name;
    const struct kernels *float32, *float64;
    /* Rows of up to so many columns go to the general kernel. A backend without the two
     * matrix kernels has SIZE_MAX here. */
    size_t general_up_to;
    matrix_kernel *matrix_norm_row, *rms_norm_row;
};

/* The backends that this CPU can run, fastest first; NULL past the last. */
const struct backend *armnorm_available_backend(size_t index);

extern const struct backend *_Atomic armnorm_selected_backend; /* at first the fastest */

static inline const struct backend *current_backend(void) {
    return atomic_load_explicit(&armnorm_selected_backend, memory_order_relaxed);
}

/* Runs the backend's matrix kernel on a tile that is_matrix. It modifies the tile. */
void armnorm_run_matrix(const struct backend *backend, struct tile *tile);

/* Whether a tile in rows is what matrix_norm_row or rms_norm_row takes. */
INLINE bool is_matrix(const struct tile *tile) {
    return (tile->operation == LAYER_NORM || (tile->operation == RMS_NORM && !tile->bias.data)) &&
           tile->x.type == FLOAT32 && tile->y.type == FLOAT32 && tile->weight.type == FLOAT32 &&
           tile->bias.type == FLOAT32 && !tile->residual.data && !has_epilogue(tile) &&
           !tile->uniform && tile->parts <= 1 &&
           (tile->rows == 1 || (is_dense(&tile->x, tile->length) &&
                                is_dense(&tile->y, tile->length) && shares_parameters(tile)));
}
