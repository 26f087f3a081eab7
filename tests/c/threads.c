/* The pool under load, for ThreadSanitizer and on its own: several callers at once, each way of
 * sharing a job, settings that change meanwhile, and a caller that flushes subnormals to zero. */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/backend.h"
#include "python/threads.h"

enum { ELEMENTS = 1 << 19, CALLERS = 3, SHAPES = 6, ROUNDS = 6 };

static float x[ELEMENTS], weight[ELEMENTS], right[SHAPES][ELEMENTS], found[CALLERS][ELEMENTS];

/* Rows, columns, and rows that are staged: each shared by tile, and then inside one. */
static void normalize(size_t which, float *y, size_t threads) {
    static const size_t row_counts[SHAPES] = {512, 1, 4096, 16, 512, 1};
    size_t rows = row_counts[which], length = ELEMENTS / rows;
    bool columns = which / 2 == 1, reversed = which / 2 == 2;
    ptrdiff_t backwards[] = {0, -(ptrdiff_t)sizeof(float)};
    struct armnorm_job job = {
        .size = sizeof job,
        .rank = 2,
        .shape = (size_t[]){columns ? length : rows, columns ? rows : length},
        .axes = columns ? 1 : 2,
        .x.data = x,
        .y.data = y,
        .weight = {reversed ? weight + length - 1 : weight, .strides = reversed ? backwards : NULL},
        .threads = &(struct armnorm_threads){threads, armnorm_pool_run, NULL},
    };
    if (armnorm_run(&job) != ARMNORM_OK) abort();
}

static void compare(size_t which, float *y, size_t threads, const char *when) {
    memset(y, 0xff, sizeof found[0]);
    normalize(which, y, threads);
    if (memcmp(y, right[which], sizeof found[0]) == 0) return;
    fprintf(stderr, "shape %zu has other bits %s\n", which, when);
    exit(1);
}

static void record_on_one_thread(void) {
    for (size_t which = 0; which < SHAPES; which++) normalize(which, right[which], 1);
}

static void *call_repeatedly(void *y) {
    for (size_t round = 0; round < ROUNDS; round++) {
        armnorm_selected_backend = armnorm_available_backend(0);
        compare(round % SHAPES, y, round % 3 + 2, "among other callers");
    }
    return NULL;
}

static void flush_to_zero(void) {
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)1 << 24));
#else
    __asm__ volatile("vmsr fpscr, %0" : : "r"(1 << 24));
#endif
}

int main(void) {
    for (size_t i = 0; i < ELEMENTS; i++) {
        x[i] = (float)(i * i % 1009) + (i / 1024 % 2 ? 3000 : -500);
        weight[i] = i % 16 ? 1 : 1e-40f;
    }
    record_on_one_thread();
    pthread_t callers[CALLERS];
    for (size_t i = 0; i < CALLERS; i++)
        if (pthread_create(&callers[i], NULL, call_repeatedly, found[i])) abort();
    for (size_t i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);

    flush_to_zero(); /* after the workers have started in the default mode */
    record_on_one_thread();
    for (size_t round = 0; round < ROUNDS; round++)
        compare(round % SHAPES, found[0], 4, "when flushing");
    puts("passed");
}
