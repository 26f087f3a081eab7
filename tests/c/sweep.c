/* The public entry points. armnorm_run gets jobs of random shape whose arrays each have a type, an
 * order, gaps and a direction of their own, so that every way of planning and staging is taken.
 * A stray read faults, a stray write breaks a canary, and results are compared with plain double.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "guarded.h"
#include "runtime/plan.h"

#define REAL_IS_DOUBLE
#include "kernel/real-inl.h" /* test_accuracy.py checks its conversions, value by value */

enum { RANK = 4, JOBS = 3000, MOST = 2 * LONG_ROW };

static struct buffer buffers[ROLES];
static struct armnorm_job job;
static size_t shape[RANK], elements, number, usual_order[RANK];
static ptrdiff_t strides[ROLES][RANK];

/* In C order: what is normalised, what y is then multiplied by, and which elements count. */
static double values[MOST], gates[MOST];
static bool counts[MOST];

static void require(bool condition, const char *what) {
    if (condition) return;
    fprintf(stderr, "%s: %s, job %zu, operation %d, shape %zu %zu %zu %zu, axes %u\n", what,
            current_backend()->name, number, job.operation, shape[0], shape[1], shape[2], shape[3],
            (unsigned)job.axes);
    exit(1);
}

/* ---- Elements ---- */

static struct armnorm_array *array(enum role role) {
    return (struct armnorm_array *)array_of(&job, role);
}

static char *address(enum role role, size_t index) {
    char *at = array(role)->data;
    for (size_t a = RANK; a--; index /= shape[a])
        at += (ptrdiff_t)(index % shape[a]) * strides[role][a];
    return at;
}

static void copy_bytes(char *to, const char *from, int type) {
    size_t size = type_size(type);
    for (size_t i = 0; i < size; i++) to[i] = from[type & ARMNORM_SWAPPED ? size - 1 - i : i];
}

/* Integer inputs here are from 0 to 127, so their first byte is all of them. */
static double get(enum role role, size_t index) {
    char bytes[8] = {0};
    int type = array(role)->type;
    copy_bytes(bytes, address(role, index), type);
    if (is_float(type)) return read_element(read_as(type), bytes);
    return unswapped(type) == ARMNORM_UINT8 ? (uint8_t)bytes[0] : (int8_t)bytes[0];
}

static void set(enum role role, size_t index, double value) {
    int type = array(role)->type;
    char bytes[8] = {unswapped(type) == ARMNORM_BOOL ? value > 0 : (char)fabs(value * 2)};
    if (is_float(type)) write_element(read_as(type), bytes, value);
    copy_bytes(address(role, index), bytes, type);
}

/* ---- Drawing a job ---- */

static void shuffle(size_t order[RANK]) {
    for (size_t a = 0; a < RANK; a++) {
        size_t other = below(a + 1);
        order[a] = a;
        order[a] = order[other];
        order[other] = a;
    }
}

static int any_type(enum role role) {
    if (role == WHERE) return one_in(2) ? ARMNORM_BOOL : ARMNORM_INT8 + (int)below(8);
    int type = one_in(2)                ? ARMNORM_FLOAT32
               : BIT(role) & STATISTICS ? ARMNORM_FLOAT64
               : BIT(role) & OUTPUTS    ? (int)below(role == Y ? ARMNORM_UINT8 + 1 : ARMNORM_INT8)
                                        : (int)below(one_in(2) ? ARMNORM_INT8 : ARMNORM_BOOL + 1);
    return type + (one_in(8) ? ARMNORM_SWAPPED : 0);
}

/* Lays an array over the axes in `own`. Its lowest and highest elements end its buffer. */
static void lay_out(enum role role, uint64_t own) {
    size_t order[RANK];
    bool tidy = !one_in(3);
    memcpy(order, usual_order, sizeof order);
    if (one_in(5)) shuffle(order);
    int type = role == Y && one_in(2) && is_float(job.x.type) ? job.x.type : any_type(role);
    size_t step = type_size(type), size = step, start = 0;
    for (size_t i = RANK; i--;) {
        size_t a = order[i];
        strides[role][a] = 0;
        if (!(own >> a & 1)) continue;
        if (!tidy && elements < 4096 && one_in(3)) step *= 2;
        bool reversed = !tidy && one_in(4);
        strides[role][a] = reversed ? -(ptrdiff_t)step : (ptrdiff_t)step;
        start += reversed * (shape[a] - 1) * step;
        size += (shape[a] - 1) * step;
        step *= shape[a];
    }
    *array(role) = (struct armnorm_array){place(&buffers[role], size) + start, type, strides[role]};
    double mean = role == X && one_in(4) ? 40 : 0;
    for (size_t i = 0; !(BIT(role) & OUTPUTS) && i < elements; i++) set(role, i, noise() + mean);
}

static void put_in_place(enum role output, enum role input) {
    memcpy(strides[output], strides[input], sizeof *strides);
    *array(output) = *array(input);
}

static void draw_shape(void) {
    size_t most = number % 500 == 499 ? MOST : number % 20 ? 600 : 20000;
    size_t limits[] = {1, 3, 9, 40, 1100};
    do {
        elements = 1;
        for (size_t a = 0; a < RANK; a++) elements *= shape[a] = below(limits[below(5)]) + 1;
    } while (elements > most || elements < most * 2 / 3 * (most > 600));
    job.axes = most == MOST ? 15 : one_in(2) ? 16 - ((uint64_t)1 << below(RANK)) : below(16);
    for (size_t a = 0; a < RANK; a++) usual_order[a] = a;
    if (one_in(2)) shuffle(usual_order);
}

static void draw_standardize(void) {
    job.operation = ARMNORM_STANDARDIZE, job.ddof = (double)below(4) / 2, job.fill = 7;
    if (!one_in(4)) lay_out(WHERE, one_in(2) ? 15 : below(16));
    job.omit_nan = one_in(3);
    for (size_t i = 0; job.omit_nan && is_float(job.x.type) && i < elements / 8; i++)
        set(X, below(elements), NAN);
    EACH_ROLE(role, BIT(MEAN) | BIT(SPREAD))
        if (one_in(2)) lay_out(role, ~job.axes);
}

static void draw_job(void) {
    job = (struct armnorm_job){sizeof job, (int)below(5), 0, RANK, shape, .eps = 0x1p-10};
    if (one_in(2)) job.operation = ARMNORM_LAYER_NORM;
    draw_shape();
    bool broadcast = one_in(10);
    lay_out(X, broadcast ? below(16) : 15);
    lay_out(Y, 15);
    if (!broadcast && is_float(job.x.type) && one_in(6)) put_in_place(Y, X);
    if (one_in(4)) return draw_standardize();
    if (one_in(6)) {
        lay_out(RESIDUAL, one_in(4) ? below(16) : 15);
        lay_out(TOTAL, 15);
    } else if (one_in(6)) {
        lay_out(GATE, 15);
        job.norm_before_gate = one_in(2);
        if (is_float(job.gate.type) && one_in(4)) put_in_place(Y, GATE);
    }
    if (!job.gate.data && one_in(8)) job.activation = ARMNORM_RELU;
    uint64_t usual = one_in(2) ? job.axes : below(16);
    EACH_ROLE(role, PARAMETERS)
        if (!one_in(4)) lay_out(role, one_in(4) ? below(16) : usual);
    job.weight_offset = job.weight.data && one_in(8);
    if (job.operation == ARMNORM_LAYER_NORM && one_in(2)) lay_out(MEAN, ~job.axes);
    if (one_in(2)) lay_out(job.operation <= ARMNORM_RMS_NORM ? INV_STD : SPREAD, ~job.axes);
}

/* ---- Checking it ---- */

static size_t row_of(size_t index) {
    size_t row = 0;
    for (size_t a = RANK, step = 1; a--; index /= shape[a], step *= shape[a])
        if (!(job.axes >> a & 1)) row += index % shape[a] * step;
    return row;
}

static void require_near(enum role role, size_t index, double right, double size,
                         const char *what) {
    int type = unswapped(array(role)->type);
    double allowed = !is_float(type) ? 0.501 : size * (type_size(type) == 2 ? 1e-2 : 1e-5);
    if (isnan(right))
        return require(is_float(type) ? isnan(get(role, index)) : !get(role, index), what);
    if (type == ARMNORM_INT8) right = fmax(fmin(right, 127), -128);
    if (type == ARMNORM_UINT8) right = fmax(fmin(right, 255), 0);
    require(fabs(get(role, index) - right) <= allowed, what);
}

static void check_results(void) {
    static struct {
        double count, mean, squares, magnitudes, largest;
    } rows[MOST];
    bool standardizes = job.operation == ARMNORM_STANDARDIZE;
    memset(rows, 0, elements * sizeof *rows);
    for (size_t i = 0; i < elements; i++) {
        if (job.total.data) {
            require_near(TOTAL, i, values[i], 1 + fabs(values[i]), "wrong total");
            values[i] = get(TOTAL, i);
        }
        if (!counts[i]) continue;
        rows[row_of(i)].count++;
        rows[row_of(i)].mean += job.operation == ARMNORM_LAYER_NORM || standardizes ? values[i] : 0;
    }
    for (size_t i = 0; i < elements; i++) {
        __auto_type row = &rows[row_of(i)];
        double d = values[i] = counts[i] ? values[i] - row->mean / row->count : 0;
        row->squares += d * d;
        row->magnitudes += fabs(d);
        row->largest = fmax(row->largest, fabs(d));
    }
    for (size_t i = 0; i < elements; i++) {
        __auto_type row = &rows[row_of(i)];
        double variance = row->count > job.ddof ? row->squares / (row->count - job.ddof) : NAN;
        double std = sqrt(variance + job.eps), mean = row->mean / row->count;
        double spreads[] = {std,          std,           sqrt(row->squares), row->magnitudes,
                            row->largest, sqrt(variance)};
        double spread = spreads[job.operation];
        double z = values[i] / (standardizes ? std : fmax(spread, job.eps));
        double weight = job.weight.data ? get(WEIGHT, i) + job.weight_offset : 1;
        double bias = job.bias.data ? get(BIAS, i) : 0;
        double y = fmax(z * weight + bias, job.activation ? 0 : -INFINITY) * gates[i];
        if (standardizes) y = counts[i] ? z : (z = job.fill);
        double size = ((1 + fabs(z)) * (1 + fabs(weight)) + fabs(bias)) * (1 + fabs(gates[i]));
        require_near(Y, i, y, size, "wrong y");
        if (job.mean.data) require_near(MEAN, i, mean, fabs(mean) + fmax(std, 1), "wrong mean");
        if (job.spread.data) require_near(SPREAD, i, spread, spread + 1e-9, "wrong spread");
        if (job.inv_std.data) require_near(INV_STD, i, 1 / std, 1 / std, "wrong inv_std");
    }
}

/* Wipes an output's elements, after which its gaps must be as they were. */
static void check_memory(void) {
    for (enum role role = X; role < ROLES; role++) {
        if (!array(role)->data) continue;
        check_margins(&buffers[role]);
        for (size_t i = 0; i < elements; i++)
            memset(address(role, i), CANARY, type_size(array(role)->type));
        require(all_canaries(buffers[role].data, buffers[role].size), "a write into a gap");
    }
}

static void try_job(void) {
    draw_job();
    for (size_t i = 0; i < elements; i++) {
        values[i] = get(X, i) + (job.residual.data ? get(RESIDUAL, i) : 0);
        gates[i] = job.gate.data ? get(GATE, i) / (1 + exp(-get(GATE, i))) : 1;
        counts[i] = (!job.where.data || get(WHERE, i)) && !(job.omit_nan && isnan(values[i]));
        if (!job.norm_before_gate) values[i] *= gates[i], gates[i] = 1;
    }
    require(armnorm_run(&job) == ARMNORM_OK, "refused");
    check_results();
    check_memory();
}

/* The short entry points give the bits of the general one, here with its default strides. */
static void try_matrix(size_t rows, size_t columns) {
    size_t bytes = rows * columns * sizeof(float);
    void *x = place(&buffers[X], bytes), *weight = place(&buffers[WEIGHT], columns * sizeof(float));
    void *y = place(&buffers[Y], bytes), *mean = place(&buffers[MEAN], rows * sizeof(float));
    void *right = place(&buffers[TOTAL], bytes),
         *right_mean = place(&buffers[SPREAD], rows * sizeof(float));
    for (size_t i = 0; i < rows * columns; i++) write_element(FLOAT32, (char *)x + 4 * i, noise());
    memcpy(weight, x, columns * sizeof(float));
    shape[0] = rows, shape[1] = columns, shape[2] = shape[3] = 1;
    job = (struct armnorm_job){
        sizeof job,      ARMNORM_RMS_NORM,     0, 2, shape, 2, 0x1p-10, .x.data = x,
        .y.data = right, .weight.data = weight};
    armnorm_rms_norm_row(x, weight, y, (float)job.eps, rows, columns);
    require(!armnorm_run(&job) && !memcmp(y, right, bytes), "other bits from rms_norm_row");

    job.operation = ARMNORM_LAYER_NORM, job.bias.data = weight, job.mean.data = right_mean;
    armnorm_matrix_norm_row(x, weight, weight, y, mean, NULL, (float)job.eps, rows, columns);
    require(!armnorm_run(&job) && !memcmp(y, right, bytes) && !memcmp(mean, right_mean, 4 * rows),
            "other bits from matrix_norm_row");
    check_margins(&buffers[Y]);
    check_margins(&buffers[MEAN]);
}

int main(void) {
    size_t backends = 0;
    while (armnorm_available_backend(backends)) backends++;
    for (number = 0; number < JOBS; number++) { /* the planning is the same for all of them */
        armnorm_selected_backend = armnorm_available_backend(number % 3 % backends);
        try_job();
        try_matrix(below(9) + 1, number % 140 + 1);
    }
    printf("%d jobs passed\n", JOBS);
}
