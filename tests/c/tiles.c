/* Every backend's kernels against tile.h, on tiles drawn at random from all that it allows.
 *
 * Each array lies against an inaccessible page, or at an odd address between canary bytes. Each row
 * is held to the accuracy contract. In rows it must also have the bits that the general kernel
 * gives it alone, in the compute type, with one weight and one bias to each element, and on
 * ARMv8.0. */
#include <float.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "arch/backends.h"
#include "guarded.h"

#define REAL_IS_DOUBLE
#include "kernel/real-inl.h" /* test_accuracy.py checks its conversions, value by value */

enum { MOST = LONG_ROW + 4096 };

static struct buffer buffers[ROLES];

static struct {
    const struct backend *backend;
    const struct kernels *kernels;
    enum dtype real;
    bool columns;
    size_t number;
    struct tile tile;
    double x[MOST], weight[MOST], bias[MOST],
        gate[MOST]; /* row after row; x is the total if there is one */
} now;

static void require(bool condition, const char *what) {
    const struct tile *tile = &now.tile;
    if (condition) return;
    fprintf(stderr,
            "%s: %s in type %d, tile %zu, operation %d, types %d to %d, %zu %s of %zu, "
            "%zu parts, groups of %zu, uniform %d, weight %d, bias %d, residual %d, gate %d, "
            "activation %d\n",
            what, now.backend->name, now.real, now.number, tile->operation, tile->x.type,
            tile->y.type, tile->rows, now.columns ? "columns" : "rows", tile->length, tile->parts,
            tile->group, tile->uniform, !!tile->weight.data, !!tile->bias.data,
            !!tile->residual.data, !!tile->gate.data, tile->activation);
    exit(1);
}

/* Lines of `width` elements, perhaps with gaps between them, and perhaps last line first. */
static struct array matrix(enum role which, enum dtype type, size_t lines, size_t width) {
    size_t size = element_size(type), stride = (width + (one_in(4) ? 3 : 0)) * size;
    char *data = place(&buffers[which], (lines - 1) * stride + width * size);
    bool reversed = one_in(8);
    return (struct array){.data = data + reversed * (lines - 1) * stride,
                          .type = type,
                          .stride = reversed ? -(ptrdiff_t)stride : (ptrdiff_t)stride};
}

static size_t group(void) { return larger(now.tile.group, 1); }

static struct array like_x(enum role which, enum dtype type) {
    size_t rows = now.tile.rows, length = now.tile.length;
    return now.columns ? matrix(which, type, length / group(), rows * group())
                       : matrix(which, type, rows, length);
}

static char *element(const struct array *array, size_t row, size_t i) {
    size_t size = element_size(array->type);
    if (!now.columns) return row_at(array, row) + i * size;
    return row_at(array, i / group()) + (row * group() + i % group()) * size;
}

static double get(enum dtype type, const char *from) {
    return is_integer(type) ? read_integer(type, from) : read_element(type, from);
}

/* An integer wraps around, so that all its bits are tried. */
static void set_x(enum dtype type, char *to, double value) {
    if (!is_integer(type)) return write_element(type, to, value);
    int64_t integer = fabs(value) < 1e6 ? llround(value * 4) : (int64_t)(noise() * 0x1p61) + 12345;
    memcpy(to, &integer, element_size(type));
}

static double rounded(enum dtype type, double value) {
    char bytes[sizeof value];
    write_element(type, bytes, value);
    return get(type, bytes);
}

/* ---- Drawing a tile ---- */

static enum dtype float_type(void) { return below(now.real == FLOAT64 ? 4 : 3); }
static enum dtype usually(enum dtype type) { return one_in(3) ? float_type() : type; }

static enum dtype integer_type(void) {
    return one_in(8) ? BOOL : INT8 + below(now.real == FLOAT64 ? 8 : 4);
}

static void draw_shape(void) {
    struct tile *tile = &now.tile;
    size_t longest[] = {4, 17, 70, 70, 300, 1200}, kind = below(6);
    tile->length = 1 + below(one_in(50) ? 9000 : longest[kind]);
    tile->rows = 1 + below(!one_in(4) ? 9 : smaller(150, 2 + 16000 / tile->length));
    if (now.columns) {
        tile->group = one_in(2) ? 1 : 1 + below(6);
        tile->uniform = one_in(3);
        tile->rows = 1 + below(tile->length > 300 ? 5 : one_in(4) ? 70 : 20);
        tile->length = divide_up(tile->length, group()) * group();
    } else if (now.number % 200 == 7) {
        tile->rows = 1;
        tile->length = LONG_ROW + below(2000);
    }
    if (!now.columns && tile->length > 16 && one_in(4)) {
        tile->parts = 1 + below(smaller(tile->length / 17, 5));
        tile->uniform = !one_in(3);
        tile->length -= tile->length % tile->parts;
    }
}

/* Between them, the kinds of row take every path through the kernels. */
static void draw_row(size_t row, size_t kind) {
    const struct tile *tile = &now.tile;
    const struct array *x = &tile->x, *residual = &tile->residual;
    double means[] = {0, 0, 3, 13, 900, 0, 0.1, 0, 0, 0}, sizes[] = {1, 1, 1, 1, 1, 0, 0, 1, 1, 1};
    if (x->type != FLOAT16 && !residual->data) sizes[7] = 1e30, sizes[8] = 1e-25;
    size_t spoilt = kind == 9 ? below(tile->length) : SIZE_MAX;
    for (size_t i = 0; i < tile->length; i++) {
        double value = i != spoilt ? means[kind] + sizes[kind] * noise() : i % 2 ? NAN : -INFINITY;
        set_x(x->type, element(x, row, i), value);
        value = get(x->type, element(x, row, i));
        if (residual->data) {
            write_element(residual->type, element(residual, row, i), sizes[kind] * noise());
            value += get(residual->type, element(residual, row, i));
            value = rounded(tile->total.type, rounded(now.real, value));
        }
        now.x[row * tile->length + i] = value;
        if (!tile->gate.data) continue;
        write_element(tile->gate.type, element(&tile->gate, row, i), 3 * noise());
        now.gate[row * tile->length + i] = get(tile->gate.type, element(&tile->gate, row, i));
    }
}

/* Which of a parameter's lines and values belong to a row's element i. */
static char *parameter_of(const struct array *array, size_t row, size_t i) {
    const struct tile *tile = &now.tile;
    size_t size = element_size(array->type), part = tile->length / larger(tile->parts, 1);
    if (!now.columns) return row_at(array, row) + (tile->uniform ? i / part : i % part) * size;
    return tile->uniform ? array->data + i / group() * size : element(array, row, i);
}

static struct array draw_parameter(enum role which, double size, double missing, double *values) {
    const struct tile *tile = &now.tile;
    size_t rows = tile->rows, length = tile->length, parts = larger(tile->parts, 1);
    size_t count = now.columns ? (tile->uniform ? length / group() : rows * group())
                               : (tile->uniform ? parts : length / parts);
    size_t lines = !one_in(3) ? 1 : !now.columns ? rows : tile->uniform ? 1 : length / group();
    bool any_type = now.columns ? lines > 1 : length >= LONG_ROW && !tile->uniform;
    enum dtype type = any_type && one_in(2) ? below(4) : now.real;
    struct array array = one_in(4) ? (struct array){0} : matrix(which, type, lines, count);
    if (lines == 1) array.stride = 0;
    for (size_t i = 0; array.data && i < lines * count; i++)
        write_element(type, row_at(&array, i / count) + i % count * element_size(type),
                      size * noise());
    for (size_t i = 0; i < rows * length; i++)
        values[i] = array.data ? get(type, parameter_of(&array, i / length, i % length)) : missing;
    return array;
}

static struct array statistics(enum role which) {
    size_t size = element_size(now.real);
    return (struct array){place(&buffers[which], now.tile.rows * size), now.real, (ptrdiff_t)size};
}

static void put_reals(char *to, const double *from, size_t count) {
    for (size_t i = 0; to && i < count; i++)
        write_element(now.real, to + i * element_size(now.real), from[i]);
}

static void draw_tile(void) {
    struct tile *tile = &now.tile;
    for (enum role which = X; which < ROLES; which++) buffers[which].data = NULL;
    now.columns = one_in(4);
    *tile = (struct tile){.operation = one_in(3) ? LAYER_NORM : below(MAX_NORM + 1),
                          .eps = one_in(2) ? 0 : 0x1p-10,
                          .beyond_cache = one_in(5)};
    draw_shape();
    bool integers = one_in(5);
    tile->x = like_x(X, integers ? integer_type() : usually(now.real));
    enum dtype floats = integers ? now.real : tile->x.type;
    bool bytes = one_in(5);
    tile->y = like_x(Y, bytes ? (one_in(2) ? INT8 : UINT8) : usually(floats));
    if (!integers && one_in(4)) {
        tile->residual = like_x(RESIDUAL, usually(tile->x.type));
        tile->total = one_in(4) ? tile->residual : like_x(TOTAL, usually(tile->residual.type));
    }
    if (one_in(6))
        tile->activation = 1 + below(ARMNORM_GELU_TANH);
    else if (!tile->residual.data && one_in(8))
        tile->gate = like_x(GATE, usually(floats));
    if (!integers && one_in(6)) tile->y = tile->gate.data && one_in(2) ? tile->gate : tile->x;
    tile->weight = draw_parameter(WEIGHT, bytes ? 60 : 1, 1, now.weight);
    tile->bias = draw_parameter(BIAS, bytes ? 60 : 1, -0.0, now.bias);
    if (tile->operation == LAYER_NORM && one_in(2)) tile->mean = statistics(MEAN);
    if (tile->operation != RMS_NORM && one_in(2)) tile->spread = statistics(SPREAD);
    if (tile->operation <= RMS_NORM && one_in(2)) tile->inv_std = statistics(INV_STD);
    /* Ordinary rows, a mixture, or runs of one kind. */
    size_t run = one_in(2) ? 1 : 12 + tile->rows / 2, kind = 0;
    bool hard = !one_in(3);
    for (size_t row = 0; row < tile->rows; row++) {
        if (hard && (row == 0 || one_in(run))) kind = below(10);
        draw_row(row, kind);
    }
}

/* ---- Checking it ---- */

static bool same_bits(double a, double b) {
    return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

static void check_statistic(const char *values, size_t row, double right, double allowed) {
    if (!values) return;
    double found = get(now.real, values + row * element_size(now.real));
    require(isnan(right)
                ? isnan(found)
                : found == rounded(now.real, right) || fabs(found - right) <= allowed + FLT_MIN,
            "wrong statistic");
}

static double activated(enum armnorm_activation activation, double u) {
    double cubic = sqrt(2 / M_PI) * (u + 0.044715 * u * u * u);
    double shares[] = {1, u > 0, 1 / (1 + exp(-u)), erfc(-u / M_SQRT2) / 2,
                       1 / (1 + exp(-2 * cubic))};
    return u * shares[activation];
}

/* Sums in plain double are far from exact, so a result in double is only held to 2^-35. */
static void check_values(size_t row) {
    const struct tile *tile = &now.tile;
    enum operation operation = tile->operation;
    size_t length = tile->length, start = row * length;
    const double *x = now.x + start, *weight = now.weight + start, *bias = now.bias + start;
    double shift = 0, squares = 0, magnitudes = 0, absmax = 0, count = (double)length;
    double centre = operation == LAYER_NORM ? x[0] : 0;
    for (size_t i = 0; operation == LAYER_NORM && i < length; i++) shift += x[i] - centre;
    double mean = centre + (shift /= count);
    for (size_t i = 0; i < length; i++) {
        double size = fabs(x[i] - centre - shift);
        squares += size * size, magnitudes += size, absmax = size > absmax ? size : absmax;
    }
    double spreads[] = {squares / count, squares / count, sqrt(squares), magnitudes, absmax};
    double spread = spreads[operation], e = now.real == FLOAT64 ? 0x1p-35 : 0x1p-18;
    double divisor = operation <= RMS_NORM ? sqrt(spread + tile->eps) : fmax(spread, tile->eps);
    if (!isfinite(squares)) mean = spread = divisor = NAN;
    check_statistic(tile->mean.data, row, mean, e * (fabs(mean) + sqrt(spread)));
    check_statistic(tile->spread.data, row, spread, 2 * e * spread);
    check_statistic(tile->inv_std.data, row, 1 / divisor, 2 * e / divisor);

    double rstd = squares == 0 ? 0 : 1 / divisor, rms = sqrt(squares / count) * rstd;
    for (size_t i = 0; i < length; i++) {
        double z = (x[i] - centre - shift) * rstd, right = z * weight[i] + bias[i];
        double allowed = e * (fabs(weight[i]) * (fabs(z) + rms) + fabs(bias[i])) + FLT_MIN;
        double gate = tile->gate.data ? activated(ARMNORM_SILU, now.gate[start + i]) : 1;
        if (has_epilogue(tile))
            right = activated(tile->activation, right) * gate, allowed *= 1.5 * fabs(gate);
        double y = get(tile->y.type, element(&tile->y, row, i));
        double low = rounded(tile->y.type, right - allowed);
        double high = rounded(tile->y.type, right + allowed);
        require(isnan(low) ? isnan(y) : low <= y && y <= high, "wrong value");
        if (tile->residual.data)
            require(same_bits(get(tile->total.type, element(&tile->total, row, i)), x[i]),
                    "wrong total");
    }
}

static void check_bits(size_t row) {
    static double x[MOST], weight[MOST], bias[MOST], gate[MOST];
    const struct tile *tile = &now.tile;
    size_t length = tile->length;
    struct tile alone = {.operation = tile->operation,
                         .activation = tile->activation,
                         .gate = {tile->gate.data ? (char *)gate : NULL, now.real, 0},
                         .rows = 1,
                         .length = length,
                         .eps = tile->eps,
                         .x = {.data = (char *)x, .type = now.real},
                         .y = {.data = (char *)x, .type = now.real},
                         .weight = {(char *)weight, now.real, 0},
                         .bias = {(char *)bias, now.real, 0}};
    put_reals(alone.x.data, now.x + row * length, length);
    put_reals(alone.weight.data, now.weight + row * length, length);
    put_reals(alone.bias.data, now.bias + row * length, length);
    put_reals(alone.gate.data, now.gate + row * length, length);
    unsigned extended = armnorm_fhm_bf16_types;
    armnorm_fhm_bf16_types = 0;
    now.kernels->rows(&alone);
    armnorm_fhm_bf16_types = extended;

    for (size_t i = 0; i < length; i++)
        require(same_bits(get(tile->y.type, element(&tile->y, row, i)),
                          rounded(tile->y.type, get(now.real, element(&alone.y, 0, i)))),
                "other bits than alone");
}

static void try_kernels(const struct kernels *kernels, enum dtype compute_type, size_t tiles) {
    void *scratch = malloc(kernels->scratch_size);
    now.kernels = kernels;
    now.real = compute_type;
    for (now.number = 0; now.number < tiles; now.number++) {
        draw_tile();
        struct tile tile = now.tile;
        if (now.columns)
            kernels->columns(&tile, scratch);
        else if (compute_type == FLOAT32 && is_matrix(&tile))
            armnorm_run_matrix(now.backend, &tile);
        else
            kernels->rows(&tile);
        for (enum role which = X; which < ROLES; which++)
            if (buffers[which].data) check_margins(&buffers[which]);
        for (size_t row = 0; row < now.tile.rows; row++) {
            check_values(row);
            if (!now.columns) check_bits(row);
        }
    }
    free(scratch);
}

/* The thread's stack is painted first, to show how deep the kernels have gone. */
enum { PAINT = 0xa5, STACK_LIMIT = 56 << 10 };
static _Alignas(65536) unsigned char stack[1 << 20];

static void *try_backends(void *tiles) {
    size_t count = *(size_t *)tiles, untouched = 0;
    for (size_t index = 0; (now.backend = armnorm_available_backend(index)); index++) {
        try_kernels(now.backend->float32, FLOAT32, index ? count / 4 : count);
        try_kernels(now.backend->float64, FLOAT64, count / 4);
        printf("%s, ", now.backend->name);
    }
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) /* they enlarge every frame */
    while (stack[untouched] == PAINT) untouched++;
    size_t used = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)(stack + untouched);
    printf("%zu bytes of stack, ", used);
    if (used > STACK_LIMIT) exit(1);
#endif
    (void)untouched;
    return NULL;
}

int main(int count, char **arguments) {
    size_t tiles = count > 1 ? strtoul(arguments[1], NULL, 10) : 2000;
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, memset(stack, PAINT, sizeof stack), sizeof stack);
    if (pthread_create(&thread, &attributes, try_backends, &tiles) || pthread_join(thread, NULL))
        return 1;
    printf("all tiles passed\n");
}
