/* The activations' own error in float and in double, against the C library in long double, on every
 * backend. It takes a seeded sample of the values and the special ones. With the argument `all` it
 * takes every float32 and many more doubles, which takes some minutes.
 *
 * A row of zeros gives exactly its bias, so the bias is what is activated. */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/backend.h"

enum { COUNT = 1 << 12, FLOAT_BATCHES = 32, BACKENDS = 2 };
enum { SILU_GATE = ARMNORM_GELU_TANH + 1, SIGMOID_GATE, KINDS };
static const char *const names[KINDS] = {"",          "relu",      "silu",        "gelu",
                                         "gelu_tanh", "silu gate", "sigmoid gate"};

/* In epsilons, of |u| for an activation and of the result for a gate. */
static const double BUDGET[KINDS] = {0, 0, 2, 2, 2, 8, 8};

static struct format {
    const char *name;
    int type;
    double epsilon, smallest_normal;
    double worst[BACKENDS][KINDS];
} floats = {"float", ARMNORM_FLOAT32, FLT_EPSILON, FLT_MIN, {{0}}},
  doubles = {"double", ARMNORM_FLOAT64, DBL_EPSILON, DBL_MIN, {{0}}};

static const struct backend *backends[BACKENDS];

static union values {
    float floats[COUNT];
    double doubles[COUNT];
} u, y;

static double value_at(const struct format *format, const union values *values, size_t i) {
    return format == &floats ? values->floats[i] : values->doubles[i];
}

/* For a float, the functions in double are exact enough, and emulators run them much faster. */
#define CALL(function, v) (format == &floats ? function((double)(v)) : function##l(v))

static long double exact(const struct format *format, int kind, long double v) {
    long double factor = kind == SIGMOID_GATE ? 1 : v;
    if (isinf(v)) return v < 0 ? 0 : factor;
    if (kind == ARMNORM_RELU) return v < 0 ? 0 : v;
    if (kind == ARMNORM_GELU) return v * (CALL(erfc, -v * 0.70710678118654752440L) / 2);
    long double t =
        kind == ARMNORM_GELU_TANH ? 1.59576912160573071176L * (v + 0.044715L * v * v * v) : v;
    if (!(t < -100)) return factor / (1 + CALL(exp, -t));
    long double root =
        CALL(exp, t / 2); /* where long double is only a double, exp(t) may underflow */
    return factor * root * root;
}

static void run(const struct format *format, int kind) {
    static const float zeros[COUNT], ones[COUNT] = {[0 ... COUNT - 1] = 1};
    struct armnorm_array input = {&u, format->type, NULL};
    struct armnorm_job job = {
        sizeof job, ARMNORM_RMS_NORM, 0, 1, (size_t[]){COUNT}, 1, .y = {&y, format->type, NULL}};
    if (kind >= SILU_GATE)
        job.x.data = (void *)ones, job.gate = input, job.norm_before_gate = true;
    else
        job.x.data = (void *)zeros, job.bias = input, job.activation = kind;
    if (kind == SIGMOID_GATE) job.gate_activation = ARMNORM_GATE_SIGMOID;
    if (armnorm_run(&job) != ARMNORM_OK) abort();
}

static double error(const struct format *format, int kind, double input, long double right,
                    double found) {
    if (found == right || (isnan(found) && isnan(right))) return 0;
    double size = kind >= SILU_GATE ? fabs((double)right) : fmin(fabs(input), 100);
    double excess =
        fabs((double)(found - right)) - format->smallest_normal; /* which may be flushed */
    double units = excess / size / format->epsilon;
    return isnan(units) ? INFINITY : units;
}

static void try_batch(struct format *format) {
    static long double right[COUNT];
    for (int kind = ARMNORM_RELU; kind < KINDS; kind++) {
        for (size_t i = 0; i < COUNT; i++) right[i] = exact(format, kind, value_at(format, &u, i));
        for (size_t b = 0; b < BACKENDS && backends[b]; b++) {
            armnorm_selected_backend = backends[b];
            run(format, kind);
            for (size_t i = 0; i < COUNT; i++) {
                double input = value_at(format, &u, i), found = value_at(format, &y, i);
                double units = error(format, kind, input, right[i], found);
                if (units > format->worst[b][kind]) format->worst[b][kind] = units;
                if (units <= BUDGET[kind]) continue;
                fprintf(stderr, "%s in %s on %s: %a gives %a, not %La\n", names[kind], format->name,
                        backends[b]->name, input, found, right[i]);
                exit(1);
            }
        }
    }
}

/* A quarter are any bits. The rest lie where the functions curve, or where exp underflows. */
static void draw_batch(const struct format *format) {
    static const double special[] = {0,       FLT_TRUE_MIN, FLT_MIN, 10.03f,  12.416f,      80,
                                     87.5,    88,           104,     FLT_MAX, DBL_TRUE_MIN, DBL_MIN,
                                     21.152,  37.656,       700,     708.5,   709,          746,
                                     DBL_MAX, INFINITY,     NAN};
    const double spans[] = {0, 1, 8, -1.1 * log(format->smallest_normal)};
    for (size_t i = 0; i < sizeof u; i += 4)
        memcpy((char *)&u + i, &(int32_t){(int32_t)mrand48()}, 4);
    for (size_t i = 0; i < COUNT; i++) {
        bool is_special = i / 2 < sizeof special / sizeof *special;
        if (!is_special && i % 4 == 0) continue;
        double value =
            is_special ? special[i / 2] * (i % 2 ? -1 : 1) : (2 * drand48() - 1) * spans[i % 4];
        if (format == &floats) u.floats[i] = (float)value;
        if (format == &doubles) u.doubles[i] = value;
    }
}

/* Only C can give a gated norm a bias. Here z * weight + bias overflows, and y does not. */
static void try_gate_with_bias(void) {
    float x[] = {1, -1}, weight[] = {FLT_MAX, FLT_MAX}, gate[] = {-100, -1}, found[2];
    float bias[] = {FLT_MAX, -FLT_MAX / 2};
    struct armnorm_job job = {sizeof job,
                              ARMNORM_LAYER_NORM,
                              0,
                              1,
                              (size_t[]){2},
                              1,
                              .x.data = x,
                              .weight.data = weight,
                              .bias.data = bias,
                              .y.data = found,
                              .gate.data = gate,
                              .norm_before_gate = true};
    for (size_t b = 0; b < BACKENDS && backends[b]; b++) {
        armnorm_selected_backend = backends[b];
        if (armnorm_run(&job) != ARMNORM_OK) abort();
        if (!(fabs(found[0] / -0.0025317524 - 1) < 1e-6 &&
              fabs(found[1] / 1.3727403e+38 - 1) < 1e-6)) {
            fprintf(stderr, "a gate with a bias on %s gives %g and %g\n", backends[b]->name,
                    found[0], found[1]);
            exit(1);
        }
    }
}

static void report(const struct format *format) {
    for (size_t b = 0; b < BACKENDS && backends[b]; b++) {
        printf("%s in %s", backends[b]->name, format->name);
        for (int kind = ARMNORM_SILU; kind < KINDS; kind++)
            printf(" %s %.2f", names[kind], format->worst[b][kind]);
        printf(", ");
    }
}

int main(int count, char **arguments) {
    for (size_t b = 0; b < BACKENDS; b++) backends[b] = armnorm_available_backend(b);
    bool all = count > 1 && !strcmp(arguments[1], "all");
    srand48(1);
    for (uint32_t batch = 0; batch < (all ? (1ull << 32) / COUNT : FLOAT_BATCHES); batch++) {
        for (uint32_t i = 0; all && i < COUNT; i++)
            memcpy(&u.floats[i], &(uint32_t){batch * COUNT + i}, sizeof(float));
        if (!all) draw_batch(&floats);
        try_batch(&floats);
    }
    for (int batch = 0; batch < (all ? 10000 : 4); batch++)
        draw_batch(&doubles), try_batch(&doubles);
    try_gate_with_bias();
    report(&floats), report(&doubles);
    puts("passed");
}
