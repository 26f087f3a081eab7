/* The activations' own error, against the C library in double, on every backend. It takes a seeded
 * sample of the float32 values and the special ones, or with the argument `all` every one of them,
 * which takes some minutes.
 *
 * A row of zeros gives exactly its bias, so the bias is what is activated. */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/backend.h"

enum { COUNT = 1 << 14, SAMPLED_BATCHES = 8, BACKENDS = 2 };
enum { GATE_ALONE = ARMNORM_GELU_TANH + 1, KINDS };
static const char *const names[KINDS] = {"", "relu", "silu", "gelu", "gelu_tanh", "gate"};

/* In units of 2^-23, of |u| for an activation, and of the result for a gate. */
static const double BUDGET[KINDS] = {0, 0, 2, 2, 2, 8};

static float u[COUNT], y[COUNT];
static double worst[BACKENDS][KINDS];

static double exact(int kind, double v) {
    if (isinf(v)) return fmax(v, 0);
    if (kind == ARMNORM_RELU) return v < 0 ? 0 : v;
    if (kind == ARMNORM_GELU) return v * erfc(-v / M_SQRT2) / 2;
    return v / (1 + exp(kind == ARMNORM_GELU_TANH ? -2 * sqrt(2 / M_PI) * (v + 0.044715 * v * v * v)
                                                  : -v));
}

static void run(int kind) {
    static const float zeros[COUNT], ones[COUNT] = {[0 ... COUNT - 1] = 1};
    struct armnorm_job job = {sizeof job, ARMNORM_RMS_NORM, 0, 1, (size_t[]){COUNT},
                              1,          .y.data = y};
    if (kind == GATE_ALONE)
        job.x.data = (void *)ones, job.gate.data = u, job.norm_before_gate = true;
    else
        job.x.data = (void *)zeros, job.bias.data = u, job.activation = kind;
    if (armnorm_run(&job) != ARMNORM_OK) abort();
}

static double error(int kind, double input, double right, double found) {
    if (found == right || (isnan(found) && isnan(right))) return 0;
    double size = kind == GATE_ALONE && input >= -80 ? fabs(right) : fmin(fabs(input), 100);
    double units =
        (fabs(found - right) - FLT_MIN) / (size * FLT_EPSILON); /* which may be flushed */
    return isnan(units) ? INFINITY : units;
}

static void try_batch(const struct backend *const backends[BACKENDS]) {
    static double right[COUNT];
    for (int kind = ARMNORM_RELU; kind < KINDS; kind++) {
        for (size_t i = 0; i < COUNT; i++) right[i] = exact(kind, u[i]);
        for (size_t b = 0; b < BACKENDS && backends[b]; b++) {
            armnorm_selected_backend = backends[b];
            run(kind);
            for (size_t i = 0; i < COUNT; i++) {
                double units = error(kind, u[i], right[i], y[i]);
                if (units > worst[b][kind]) worst[b][kind] = units;
                if (units <= BUDGET[kind]) continue;
                fprintf(stderr, "%s on %s: %a gives %a, not %a\n", names[kind], backends[b]->name,
                        u[i], y[i], right[i]);
                exit(1);
            }
        }
    }
}

/* Half are any bits, and half lie where the functions curve. */
static void draw_batch(void) {
    static const float special[] = {0,     FLT_TRUE_MIN, FLT_MIN, 10.03f,  12.416f,  80,
                                    87.5f, 88,           104,     FLT_MAX, INFINITY, NAN};
    for (size_t i = 0; i < COUNT; i += 2) {
        memcpy(&u[i], &(int32_t){(int32_t)mrand48()}, sizeof *u);
        u[i + 1] = (float)((2 * drand48() - 1) * (i % 4 ? 6 : 100));
    }
    for (size_t i = 0; i < sizeof special / sizeof *special; i++)
        u[2 * i] = special[i], u[2 * i + 1] = -special[i];
}

int main(int count, char **arguments) {
    const struct backend *const backends[] = {armnorm_available_backend(0),
                                              armnorm_available_backend(1)};
    bool all = count > 1 && !strcmp(arguments[1], "all");
    srand48(1);
    for (uint32_t batch = 0; batch < (all ? (1ull << 32) / COUNT : SAMPLED_BATCHES); batch++) {
        for (uint32_t i = 0; all && i < COUNT; i++)
            memcpy(&u[i], &(uint32_t){batch * COUNT + i}, sizeof *u);
        if (!all) draw_batch();
        try_batch(backends);
    }
    for (size_t b = 0; b < BACKENDS && backends[b]; b++) {
        printf("%s", backends[b]->name);
        for (int kind = ARMNORM_RELU; kind < KINDS; kind++)
            printf(" %s %.2f", names[kind], worst[b][kind]);
        printf(", ");
    }
    puts("passed");
}
