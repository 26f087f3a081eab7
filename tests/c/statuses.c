/* What armnorm_run promises its callers beyond the values: a status for each job that makes no
 * sense, with nothing written; room to grow; and the use of the caller's threads. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "armnorm.h"

#define REQUIRE(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

static const size_t shape[] = {2, 2};
static float memory[16];
static float *const x = memory, *const y = memory + 8;

static struct armnorm_job good_job(void) {
    memcpy(memory, (float[16]){1, 3, 10, 30}, sizeof memory);
    return (struct armnorm_job){.size = sizeof(struct armnorm_job),
                                .rank = 2,
                                .shape = shape,
                                .axes = 2,
                                .x.data = x,
                                .y.data = y};
}

#define REFUSED(status, ...)                                                \
    do {                                                                    \
        struct armnorm_job job = good_job();                                \
        __VA_ARGS__;                                                        \
        REQUIRE(armnorm_run(&job) == (status));                             \
        REQUIRE(!memcmp(memory, (float[16]){1, 3, 10, 30}, sizeof memory)); \
    } while (0)

static void refusals(void) {
    REQUIRE(armnorm_run(NULL) == ARMNORM_BAD_SIZE);
    REFUSED(ARMNORM_BAD_SIZE, job.size = 0);
    REFUSED(ARMNORM_BAD_SIZE, job.size = SIZE_MAX);
    REFUSED(ARMNORM_BAD_OPERATION, job.operation = -1);
    REFUSED(ARMNORM_BAD_OPERATION, job.operation = ARMNORM_STANDARDIZE + 1);
    REFUSED(ARMNORM_BAD_OPERATION, job.omit_nan = 1);
    REFUSED(ARMNORM_BAD_OPERATION, job.ddof = 1);
    REFUSED(ARMNORM_BAD_OPERATION, job.operation = ARMNORM_STANDARDIZE, job.ddof = -1);
    REFUSED(ARMNORM_BAD_OPERATION, job.operation = ARMNORM_STANDARDIZE, job.ddof = NAN);
    REFUSED(ARMNORM_BAD_OPERATION, job.operation = ARMNORM_STANDARDIZE, job.activation = 1);
    REFUSED(ARMNORM_BAD_OPERATION, job.weight.data = x, job.weight_offset = -1e39);
    REFUSED(ARMNORM_BAD_OPERATION, job.flags = 2);
    REFUSED(ARMNORM_BAD_OPERATION, job.activation = -1);
    REFUSED(ARMNORM_BAD_OPERATION, job.activation = ARMNORM_GELU_TANH + 1);
    REFUSED(ARMNORM_BAD_OPERATION, job.gate.data = x, job.gate_activation = -1);
    REFUSED(ARMNORM_BAD_OPERATION, job.gate.data = x,
            job.gate_activation = ARMNORM_GATE_SIGMOID + 1);
    REFUSED(ARMNORM_BAD_OPERATION, job.weight_offset = NAN);
    REFUSED(ARMNORM_BAD_SHAPE, job.shape = NULL);
    REFUSED(ARMNORM_BAD_SHAPE, job.rank = ARMNORM_MAX_AXES + 1);
    REFUSED(ARMNORM_BAD_SHAPE, job.axes = 4);
    REFUSED(ARMNORM_BAD_SHAPE, job.shape = (size_t[]){SIZE_MAX / 2, 3});
    REFUSED(ARMNORM_BAD_EPS, job.eps = -1);
    REFUSED(ARMNORM_BAD_EPS, job.eps = NAN);
    REFUSED(ARMNORM_BAD_EPS, job.eps = INFINITY);
    REFUSED(ARMNORM_BAD_TYPE, job.x.type = -1);
    REFUSED(ARMNORM_BAD_TYPE, job.x.type = ARMNORM_BOOL + 1);
    REFUSED(ARMNORM_BAD_TYPE, job.y.type = ARMNORM_INT32);
    REFUSED(ARMNORM_BAD_TYPE, job.mean.data = y + 4, job.mean.type = ARMNORM_FLOAT16);
    REFUSED(ARMNORM_BAD_TYPE, job.operation = ARMNORM_STANDARDIZE, job.where.data = x);
    REFUSED(ARMNORM_BAD_ARRAYS, job.where.data = x, job.where.type = ARMNORM_BOOL);
    REFUSED(ARMNORM_BAD_ARRAYS, job.operation = ARMNORM_STANDARDIZE, job.weight.data = x);
    REFUSED(ARMNORM_BAD_ARRAYS, job.gate_activation = ARMNORM_GATE_SIGMOID);
    REFUSED(ARMNORM_BAD_ARRAYS, job.x.data = NULL);
    REFUSED(ARMNORM_BAD_ARRAYS, job.y.data = NULL);
    REFUSED(ARMNORM_BAD_ARRAYS, job.residual.data = x);
    REFUSED(ARMNORM_BAD_ARRAYS, job.weight_offset = 1);
    REFUSED(ARMNORM_BAD_ARRAYS, job.operation = ARMNORM_RMS_NORM, job.mean.data = y + 4);
    REFUSED(ARMNORM_BAD_ARRAYS, job.gate.data = x, job.activation = ARMNORM_RELU);
    REFUSED(ARMNORM_BAD_ARRAYS, job.gate.data = job.residual.data = x, job.total.data = y);
    REFUSED(ARMNORM_OVERLAP, job.gate.data = y + 1);
    REFUSED(ARMNORM_OVERLAP, job.y.data = x + 3);
    REFUSED(ARMNORM_OVERLAP, job.y.data = x, job.y.strides = (ptrdiff_t[]){4, 8});
    REFUSED(ARMNORM_OVERLAP, job.y.strides = (ptrdiff_t[]){0, 4});
    REFUSED(ARMNORM_OVERLAP, job.weight.data = y);
    REFUSED(ARMNORM_OVERLAP, job.operation = ARMNORM_STANDARDIZE, job.where.data = y,
            job.where.type = ARMNORM_INT32);
    REFUSED(ARMNORM_OVERLAP, job.mean.data = job.inv_std.data = y + 4);
    for (int a = -1; a <= ARMNORM_NO_MEMORY; a++)
        for (int b = -1; b < a; b++)
            REQUIRE(strcmp(armnorm_status_message(a), armnorm_status_message(b)));
}

static void odd_jobs(void) {
    struct armnorm_job job = good_job();
    job.residual.data = x, job.total.data = y; /* the sum is not wanted */
    REQUIRE(!armnorm_run(&job) && y[0] == -1 && y[1] == 1 && x[0] == 1);

    job = good_job();
    job.x.strides = job.y.strides = (ptrdiff_t[]){16, 8}, job.y.data = x + 1; /* interleaved */
    REQUIRE(!armnorm_run(&job) && x[1] == -1 && x[2] == 10);

    job = good_job();
    job.x.strides = (ptrdiff_t[]){20, 8}, job.y.strides = (ptrdiff_t[]){12, 8}, job.y.data = x + 1;
    REQUIRE(armnorm_run(&job) == ARMNORM_OVERLAP); /* 0 2 5 7 and 1 3 4 6, with no period */
    job.flags = ARMNORM_NO_OVERLAP;
    REQUIRE(!armnorm_run(&job) && x[1] == -1 && x[2] == 10);

    job = good_job();
    job.shape = (size_t[]){2, 0}, job.x.data = job.y.data = NULL, job.mean.data = y;
    REQUIRE(!armnorm_run(&job) && isnan(y[0]) && isnan(y[1]) && y[2] == 0);

    job = good_job();
    job.y.type = ARMNORM_FLOAT64, job.weight.data = x + 4, job.weight_offset = 1e39;
    REQUIRE(!armnorm_run(&job) && !memcmp(y, (double[]){-1e39, 1e39}, 2 * sizeof(double)));

    job = good_job();
    job.rank = job.axes = 0, job.shape = NULL, job.operation = ARMNORM_L1_NORM;
    REQUIRE(!armnorm_run(&job) && y[0] == 1 && y[1] == 0);
}

/* y must end up there, whichever of the two goes through scratch. */
static void a_total_in_ys_place(void) {
    for (int swapped = 0; swapped < 4; swapped++) {
        struct armnorm_job job = good_job();
        job.residual = job.x, job.total = job.y;
        job.total.type += swapped & 1 ? ARMNORM_SWAPPED : 0;
        job.y.type += swapped & 2 ? ARMNORM_SWAPPED : 0;
        REQUIRE(armnorm_run(&job) == ARMNORM_OK);
        uint32_t bits;
        memcpy(&bits, &y[3], sizeof bits);
        REQUIRE((swapped & 2 ? __builtin_bswap32(bits) : bits) == 0x3f800000);
    }
}

static void a_later_releases_job(void) {
    struct {
        struct armnorm_job job;
        uint64_t new_field;
    } later = {good_job(), 1};
    later.job.size = sizeof later;
    REQUIRE(armnorm_run(&later.job) == ARMNORM_BAD_SIZE);
    later.new_field = 0;
    REQUIRE(armnorm_run(&later.job) == ARMNORM_OK && y[3] == 1);
}

/* Release 0.1's job ended with the threads, and its padding may hold anything. */
static void an_earlier_releases_job(void) {
    struct armnorm_job job = good_job();
    size_t end = offsetof(struct armnorm_job, threads) + sizeof job.threads;
    memset((char *)&job + end, 0xff, sizeof job - end);
    job.size = (end + _Alignof(double) - 1) / _Alignof(double) * _Alignof(double);
    REQUIRE(armnorm_run(&job) == ARMNORM_OK && y[2] == -1 && y[3] == 1);
}

static void run_backwards(void *calls, void (*work)(void *, size_t), void *argument, size_t count) {
    REQUIRE(count <= 3);
    while (count--) work(argument, count), ++*(size_t *)calls;
}

static void the_callers_threads(void) {
    enum { ELEMENTS = 1 << 19 };
    static float big[ELEMENTS], alone[ELEMENTS], shared[ELEMENTS];
    for (size_t i = 0; i < ELEMENTS; i++) big[i] = (float)(i % 1009);
    size_t calls = 0;
    struct armnorm_threads threads = {3, run_backwards, &calls};
    struct armnorm_job job = good_job();
    job.threads = &threads;
    REQUIRE(!armnorm_run(&job) && calls == 0);
    job.shape = (size_t[]){512, 1024}, job.x.data = big, job.y.data = shared;
    REQUIRE(!armnorm_run(&job) && calls == 3);
    job.threads = NULL, job.y.data = alone;
    REQUIRE(!armnorm_run(&job) && !memcmp(alone, shared, sizeof alone));
}

int main(void) {
    refusals();
    odd_jobs();
    a_total_in_ys_place();
    a_later_releases_job();
    an_earlier_releases_job();
    the_callers_threads();
    puts("passed");
}
