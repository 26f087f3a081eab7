/* The ways into matrix_norm_row and rms_norm_row: from the two C entry points, and from any job's
 * tile that is a float32 matrix. From the first row that those kernels leave, the general one takes
 * over. It gives the same bits at nearly the same speed, so they are not resumed. */
#include <math.h>
#include <string.h>

#include "runtime/backend.h"

/* Returns how many rows are done. Threads may share a long row, in the general kernel. */
INLINE size_t run_matrix(const struct backend *backend, enum operation operation,
                         const struct matrix *m) {
    matrix_kernel *kernel =
        operation == LAYER_NORM ? backend->matrix_norm_row : backend->rms_norm_row;
    uintptr_t addresses = (uintptr_t)m->x | (uintptr_t)m->scale | (uintptr_t)m->bias |
                          (uintptr_t)m->y | (uintptr_t)m->mean | (uintptr_t)m->variance |
                          (uintptr_t)m->rstd;
    if (UNLIKELY(m->columns <= backend->general_up_to || m->columns >= LONG_ROW ||
                 addresses % sizeof(float)))
        return 0;
    return kernel(m);
}

INLINE void run_general(const struct backend *backend, struct tile *tile, size_t done) {
    if (done) skip_rows(tile, done), tile->rows -= done;
    backend->float32->rows(tile);
}

/* ---- From a tile ---- */

void armnorm_run_matrix(const struct backend *backend, struct tile *tile) {
    struct matrix m = {
        .x = (void *)tile->x.data,
        .scale = (void *)tile->weight.data,
        .bias = (void *)tile->bias.data,
        .y = (void *)tile->y.data,
        .mean = (void *)tile->mean.data,
        .variance = (void *)tile->spread.data,
        .rstd = (void *)tile->inv_std.data,
        .rows = tile->rows,
        .columns = tile->length,
        .epsilon = (float)tile->eps,
        .beyond_cache = tile->beyond_cache,
    };
    size_t done = run_matrix(backend, tile->operation, &m);
    if (done < tile->rows) run_general(backend, tile, done);
}

/* ---- From C ---- */

NOINLINE void finish_matrix(enum operation operation, const struct matrix *m, size_t done) {
    ptrdiff_t stride = (ptrdiff_t)(m->columns * sizeof(float));
    struct tile tile = {
        .x = {(char *)m->x, FLOAT32, stride},
        .weight.data = (char *)m->scale,
        .bias.data = (char *)m->bias,
        .y = {(char *)m->y, FLOAT32, stride},
        .mean = {(char *)m->mean, FLOAT32, sizeof(float)},
        .spread = {(char *)m->variance, FLOAT32, sizeof(float)},
        .operation = operation,
        .rows = m->rows,
        .length = m->columns,
        .eps = m->epsilon,
        .beyond_cache = m->beyond_cache,
    };
    if (m->columns) return run_general(current_backend(), &tile, done);
    for (size_t row = 0; row < m->rows; row++) { /* an empty row's statistics are NaN */
        if (m->mean) memcpy(row_at(&tile.mean, row), &(float){NAN}, sizeof(float));
        if (m->variance) memcpy(row_at(&tile.spread, row), &(float){NAN}, sizeof(float));
    }
}

INLINE void normalize_matrix(enum operation operation, struct matrix *m) {
    m->beyond_cache = m->rows * m->columns >= CACHE_BYTES / sizeof(float);
    size_t done = run_matrix(current_backend(), operation, m);
    if (UNLIKELY(done < m->rows)) finish_matrix(operation, m, done);
}

void armnorm_matrix_norm_row(const float *x, const float *scale, const float *bias, float *y,
                             float *mean, float *variance, float epsilon, size_t rows,
                             size_t columns) {
    struct matrix m = {x, scale, bias, y, mean, variance, NULL, rows, columns, epsilon, false};
    normalize_matrix(LAYER_NORM, &m);
}

void armnorm_rms_norm_row(const float *x, const float *scale, float *y, float epsilon, size_t rows,
                          size_t columns) {
    struct matrix m = {x, scale, NULL, y, NULL, NULL, NULL, rows, columns, epsilon, false};
    normalize_matrix(RMS_NORM, &m);
}
