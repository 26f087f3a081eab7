/* The gate microkernel: y = (x * weight + bias) * silu(gate), or the same with the sigmoid.
 * Before the norm it has no parameters. After the norm x is z, and the parameters are applied here
 * so that each factor is at hand.
 *
 * With v = x * weight + bias, silu's y is (v * gate) * sigmoid(gate). That has a relative error
 * under 8 units, unless a part of it leaves the normal numbers while y does not:
 *
 *   - the sigmoid of a gate far below zero underflows;
 *   - v or v * gate overflows;
 *   - v underflows, and a large gate magnifies what v has lost. With a gate of 80 the loss is 40 of
 *     the smallest subnormals, which the contract still allows.
 *
 * One test finds the steps that may hold such an element, and those take a slower way.
 * Ordinary elements get the same bits there, so no result depends on its neighbours. */
#pragma once

#include <math.h>

/* Below LOWEST_GATE the sigmoid is near underflow. There it equals exp(gate), so adding GATE_SHIFT
 * to the gate and multiplying by EXP_MINUS_SHIFT cancel. Two such shifts reach CLOSED_GATE, which
 * takes even the largest real to 0. */
#ifdef REAL_IS_DOUBLE
enum { LOWEST_GATE = -700, GATE_SHIFT = 660 };
static const double EXP_MINUS_SHIFT = 2.3208225941796005e-287;
#else
enum { LOWEST_GATE = -80, GATE_SHIFT = 60 };
static const float EXP_MINUS_SHIFT = 8.756511e-27f;
#endif
enum { HIGHEST_GATE = 80, CLOSED_GATE = LOWEST_GATE - 2 * GATE_SHIFT };

/* One row. A uniform parameter has one value for all of it. */
struct gating {
    struct array x, weight, bias, gate, y;
    bool silu, uniform, via_float32;
};

struct factors {
    step x, weight, bias, gate, v;
};

INLINE void load_parameter(const char *row, bool uniform, size_t column, size_t width, step v) {
    if (uniform)
        EACH_VECTOR(k) v[k] = splat(read_element(REAL, row));
    else
        load(REAL, row, column, width, v);
}

INLINE void load_factors(const struct gating *at, size_t column, size_t width, struct factors *f) {
    load(at->gate.type, at->gate.data, column, width, f->gate);
    load(at->x.type, at->x.data, column, width, f->x);
    EACH_VECTOR(k) f->v[k] = f->x[k], f->weight[k] = splat(1), f->bias[k] = splat(0);
    if (at->weight.data) {
        load_parameter(at->weight.data, at->uniform, column, width, f->weight);
        EACH_VECTOR(k) f->v[k] *= f->weight[k];
    }
    if (at->bias.data) {
        load_parameter(at->bias.data, at->uniform, column, width, f->bias);
        EACH_VECTOR(k) f->v[k] += f->bias[k];
    }
}

INLINE void store_gated(const struct gating *at, size_t column, size_t width, step y) {
    if (at->via_float32) round_to_float32(width, y);
    store(at->y.type, at->y.data, column, width, y);
}

/* y *= sigmoid(gate), for gates from LOWEST_GATE to HIGHEST_GATE. The gate is overwritten. A y near
 * the largest real overflows on the way. */
INLINE void times_sigmoid(size_t width, step y, step gate) {
    step power, even, odd, denominator, numerator;
    exp_as_ratio(width, 1, gate, power, even, odd);
    EACH_VECTOR(k) denominator[k] = even[k] + odd[k];
    EACH_VECTOR(k) even[k] -= odd[k];
    EACH_VECTOR(k) numerator[k] = y[k] * denominator[k];
    MULTIPLY_ADD(denominator, power[k], even[k], denominator[k]);
    divide(width, numerator, denominator, y);
}

/* ---- The slower way ---- */

/* Each factor is split into a fraction and a power of two, so that only the result can overflow or
 * underflow. exp(gate) is the fourth power of a normal number. */
NOINLINE double gate_by_exponents(double x, double weight, double bias, double gate, bool silu) {
    int of_x = 0, of_weight = 0, of_bias = 0, of_gate = 0, of_root = 0;
    double product = frexp(x, &of_x) * frexp(weight, &of_weight), addend = frexp(bias, &of_bias);
    int of_v = bias != 0 && of_bias > of_x + of_weight ? of_bias : of_x + of_weight;
    double v = ldexp(product, of_x + of_weight - of_v) + ldexp(addend, of_bias - of_v);

    if (gate < -2800) gate = -2800; /* which closes on any v */
    double root = frexp(exp(gate < 0 ? gate / 4 : 0), &of_root);
    double fraction = v * (root * root) * (root * root) / (1 + exp(-fabs(gate)));
    if (silu) fraction *= frexp(gate, &of_gate);
    return ldexp(fraction, of_v + of_gate + 4 * of_root);
}

/* For a vector or an element. Gates of any size stay in the vector. Only a v or a product beyond
 * the normal numbers leaves it. */
INLINE void gate_with_care(size_t column, size_t width, const struct gating *at) {
    const real smallest_normal = 1 / MAX_PRESCALE;
    struct factors f = {0};
    load_factors(at, column, width, &f);
    lane_mask closed = *f.gate < CLOSED_GATE;
    lane_mask high = *f.gate > HIGHEST_GATE;
    lane_mask magnified = high & (absolute(*f.v) < smallest_normal) & (*f.x != 0);
    vec y = *f.v *
            (at->silu ? choose(closed, splat(-0.0f), *f.gate) : choose(closed, splat(0), splat(1)));
    vec gate = choose(closed | high, splat(HIGHEST_GATE), *f.gate);
    UNROLL(shift, 2) {
        lane_mask low = gate < LOWEST_GATE;
        gate = choose(low, gate + GATE_SHIFT, gate);
        y *= choose(low, splat(EXP_MINUS_SHIFT), splat(1));
    }
    step result = {y};
    times_sigmoid(width, result, (step){gate});
    lane_mask in_range = (*result * 0 == 0) & ~magnified;
    for (size_t i = 0; !all_lanes(in_range) && i < width; i++)
        if (!in_range[i])
            result[0][i] = (real)gate_by_exponents(f.x[0][i], f.weight[0][i], f.bias[0][i],
                                                   f.gate[0][i], at->silu);
    store_gated(at, column, width, result);
}

NOINLINE void gate_rare_step(size_t column, size_t width, struct gating at) {
    if (width == 1) return gate_with_care(column, 1, &at);
    for (size_t i = 0; i < width; i += LANES) gate_with_care(column + i, LANES, &at);
}

/* ---- The usual way ---- */

/* The test adds up the squares of each lane's gates, and of its products. If the second sum
 * overflows, times 0 it is NaN. So the test may turn away an ordinary step, but passes no other. */
INLINE void gate_step(size_t column, size_t width, const struct gating *at) {
    struct factors f = {0};
    step y;
    load_factors(at, column, width, &f);
    EACH_VECTOR(k) y[k] = f.v[k];
    if (at->silu)
        EACH_VECTOR(k) y[k] *= f.gate[k];
    vec gates = f.gate[0] * f.gate[0], products = y[0] * y[0];
    UNROLL(k, divide_up(width, LANES) - 1) {
        gates = multiply_add(f.gate[k + 1], f.gate[k + 1], gates);
        products = multiply_add(y[k + 1], y[k + 1], products);
    }
    lane_mask ordinary = multiply_add(products, splat(0), gates) < HIGHEST_GATE * HIGHEST_GATE;
    if (UNLIKELY(!all_lanes(ordinary))) return gate_rare_step(column, width, *at);
    times_sigmoid(width, y, f.gate);
    store_gated(at, column, width, y);
}

INLINE void gate_rows(struct gating at, size_t rows, size_t length) {
    for (; rows; rows--) {
        IN_STEPS(length, gate_step, &at);
        at.x.data += at.x.stride, at.gate.data += at.gate.stride, at.y.data += at.y.stride;
        if (at.weight.data) at.weight.data += at.weight.stride;
        if (at.bias.data) at.bias.data += at.bias.stride;
    }
}

/* The commonest case has a copy with constant types and options, unless the backend is LEAN. */
NOINLINE void gate_reals(const struct gating *given, size_t rows, size_t length) {
    struct gating at = *given;
    at.x.type = at.gate.type = at.y.type = REAL;
    at.bias.data = NULL, at.uniform = at.via_float32 = false;
    gate_rows(at, rows, length);
}

NOINLINE void gate_any(const struct gating *at, size_t rows, size_t length) {
    bool reals = at->x.type == REAL && at->gate.type == REAL && at->y.type == REAL;
    if (!LEAN && reals && !at->bias.data && !at->uniform) return gate_reals(at, rows, length);
    gate_rows(*at, rows, length);
}

/* ---- A whole tile ---- */

/* Rows without gaps are taken several as one, so that short ones still fill the vectors. A weight
 * that they share is repeated for that. */
NOINLINE void run_gate(const struct tile *tile) {
    enum { REPEATED = 2048 / sizeof(real) };
    struct gating at = {tile->x,       tile->weight,     tile->bias,
                        tile->gate,    tile->y,          tile->gate_activation == ARMNORM_GATE_SILU,
                        tile->uniform, tile->via_float32};
    size_t rows = tile->rows, length = tile->length;
    bool dense = is_dense(&at.x, length) && is_dense(&at.gate, length) && is_dense(&at.y, length);
    if (dense && !has_parameters(tile)) return gate_any(&at, 1, rows * length);
    bool shared_weight = !at.bias.data && !at.weight.stride && !at.uniform;
    if (!dense || !shared_weight || length % STEP == 0 || 2 * length > REPEATED || rows == 1)
        return gate_any(&at, rows, length);

    real repeated[REPEATED];
    size_t together = 1;
    memcpy(repeated, tile->weight.data, length * sizeof(real));
    for (; together < rows && 2 * together * length <= REPEATED; together *= 2)
        memcpy(repeated + together * length, repeated, together * length * sizeof(real));
    at.weight.data = (char *)repeated;
    for (size_t row = 0; row < rows; row += together) {
        at.x.data = row_at(&tile->x, row), at.gate.data = row_at(&tile->gate, row),
        at.y.data = row_at(&tile->y, row);
        gate_any(&at, 1, smaller(rows - row, together) * length);
    }
}
