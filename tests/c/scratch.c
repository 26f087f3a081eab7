/* Scratch space does not grow with a job. Planning reads no array, so the jobs can be huge. */
#include <stdio.h>
#include <stdlib.h>

#include "runtime/plan.h"

enum { BATCH = 100, HEIGHT = 2000, WIDTH = 1000, LIMIT = 8 << 20 };

static const ptrdiff_t scalar[3], by_width[] = {0, 0, 2}, by_sample[] = {2 * WIDTH, 0, 2};
static const ptrdiff_t spaced[] = {4 * HEIGHT * WIDTH, 4 * WIDTH, 4};
static const ptrdiff_t fortran[] = {2, 2 * BATCH, 2 * BATCH *HEIGHT};
static char somewhere;

static struct armnorm_array float16(const ptrdiff_t *strides) {
    return (struct armnorm_array){&somewhere, ARMNORM_FLOAT16, strides};
}

static void try(const char *name, uint64_t axes, struct armnorm_job job) {
    static struct plan plan;
    job.rank = 3, job.shape = (size_t[]){BATCH, HEIGHT, WIDTH}, job.axes = axes;
    if (!job.x.data) job.x = float16(NULL);
    if (!job.y.data) job.y = float16(NULL);
    if (armnorm_make_plan(&job, &plan) == ARMNORM_OK && plan.scratch_size <= LIMIT) return;
    fprintf(stderr, "%s, axes %d: %.0f bytes\n", name, (int)axes, (double)plan.scratch_size);
    exit(1);
}
#define TRY(axes, ...) try(#__VA_ARGS__, axes, (struct armnorm_job){__VA_ARGS__})

int main(void) {
    for (uint64_t axes = 4; axes <= 7; axes++) { /* up to the whole of x as one row */
        if (axes == 5) continue;
        TRY(axes, .weight = float16(scalar), .bias = float16(by_width));
        TRY(axes, .x = float16(spaced));
        TRY(axes, .x = {&somewhere, ARMNORM_FLOAT16 + ARMNORM_SWAPPED, NULL});
        TRY(axes, .y = {&somewhere, ARMNORM_INT8, NULL});
        TRY(axes, .residual = float16(NULL), .total = {&somewhere, ARMNORM_FLOAT32, NULL});
    }
    for (uint64_t axes = 1; axes <= 4; axes *= 2) {
        TRY(axes, .x = {&somewhere, ARMNORM_INT8, NULL},
            .mean = {&somewhere, ARMNORM_FLOAT64, NULL});
        TRY(axes, .x = float16(fortran), .residual = float16(fortran), .total = float16(NULL));
    }
    TRY(4, .weight = float16(by_sample), .bias = float16(scalar));
    TRY(6, .weight = float16(by_sample), .bias = float16(scalar));
    TRY(4, .weight = float16(fortran), .weight_offset = 1);
    TRY(4, .gate = float16(NULL));
    for (uint64_t axes = 1; axes <= 7; axes++) {
        if (axes == 5) continue;
        struct armnorm_array integers = {&somewhere, ARMNORM_INT32, NULL};
        TRY(axes, .x = integers, .y = {&somewhere, ARMNORM_FLOAT32, NULL});
        TRY(axes, .operation = ARMNORM_STANDARDIZE, .x = integers,
            .where = {&somewhere, ARMNORM_INT16, by_sample});
    }
    puts("passed");
}
