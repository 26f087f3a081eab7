/* The activations, on one step in registers. Each is u * F(u) for a distribution function F with
 * F(u) = 1 - F(-u). So with b = -|u|,
 *
 *     u * F(u) = max(u, 0) + b * F(b),
 *
 * in which nothing overflows or cancels. b is clamped where F(b) comes out as 0, so that huge and
 * infinite inputs give max(u, 0), and that term carries a NaN through.
 *
 * Error budget, in units of 2^-23 |u|. The contract has 48, of which the norm's 32 become 36 at the
 * steepest slope. Over all float32 inputs each activation costs under 3. SiLU's relative error,
 * which is what a gate needs, is under 3 as well, from -80 up.
 *
 * Needs the primitives that vector-inl.h lists and, in float, these:
 *
 *     positive_part(v)    max(v, 0), or NaN        divide(a, b)    for b from 1 to 2
 *     nearer_zero(a, b)   of two with one sign; NaN loses
 */
#pragma once

#include "kernel/vector-inl.h"

typedef real_bits vec_bits __attribute__((vector_size(sizeof(vec))));

#ifndef REAL_IS_DOUBLE
/* tools/fit_polynomials.py makes these. exp(r) is 1 + r + r^2 EXP(r) for |r| <= ln(2) / 2, with a
 * relative error of 0.9 units. exp(LOG_PHI(b)) is the normal distribution function, within 1. */
static const float EXP[] = {0.4999923f, 0.16667113f, 0.04189019f, 0.008312716f};
static const float LOG_PHI[] = {-0.69314694f, 0.7978974f,    -0.31819466f,  0.03671563f,
                                0.00537714f,  0.0004572887f, 1.3392397e-05f};

/* sum += a * b. Each operation is written for all of a step's vectors, which hides its latency. */
#define MULTIPLY_ADD(sum, a, b, start) \
    EACH_VECTOR(k) sum[k] = multiply_add(a, b, start)

/* exp(v) = 2^n exp(r), in place, for v from -88.3 to 0. It is 0 below -87.7, where n is -127. */
INLINE void exponential(size_t width, step v) {
    /* Floats near 1.5 * 2^23 are integers, so adding rounds. The low bits are then 2^n's exponent.
     */
    const float rounder = 0x1.8p23f + 127, ln2_high = 0x1.62e4p-1f, ln2_low = 0x1.7f7d1cp-20f;
    step power, n, square, low, high;
    MULTIPLY_ADD(power, v[k], splat(0x1.715476p0f), splat(rounder));
    EACH_VECTOR(k) n[k] = power[k] - rounder;
    MULTIPLY_ADD(v, n[k], splat(-ln2_high), v[k]);
    MULTIPLY_ADD(v, n[k], splat(-ln2_low), v[k]);
    EACH_VECTOR(k) power[k] = (vec)((vec_bits)power[k] << 23);

    /* Estrin's scheme, since a multiply-add onto a constant costs NEON a copy of the constant. */
    MULTIPLY_ADD(high, v[k], splat(EXP[3]), splat(EXP[2]));
    MULTIPLY_ADD(low, v[k], splat(EXP[1]), splat(EXP[0]));
    EACH_VECTOR(k) square[k] = v[k] * v[k];
    MULTIPLY_ADD(low, square[k], high[k], low[k]);
    MULTIPLY_ADD(v, square[k], low[k], v[k]);
    MULTIPLY_ADD(v, power[k], v[k], power[k]);
}

INLINE void log_phi(size_t width, const step b, step result) {
    step square, term;
    EACH_VECTOR(k) square[k] = b[k] * b[k], result[k] = splat(LOG_PHI[6]);
    UNROLL(pair, 3) {
        MULTIPLY_ADD(term, b[k], splat(LOG_PHI[5 - 2 * pair]), splat(LOG_PHI[4 - 2 * pair]));
        MULTIPLY_ADD(result, square[k], result[k], term[k]);
    }
}

INLINE void activate(enum armnorm_activation activation, size_t width, step u) {
    /* Where the argument of the exponential is -88. */
    float limit = activation == ARMNORM_SILU   ? -88
                  : activation == ARMNORM_GELU ? -12.416f
                                               : -10.03f;
    step b, f;
    if (activation != ARMNORM_RELU) {
        EACH_VECTOR(k) b[k] = (vec)((vec_bits)u[k] | (vec_bits)splat(-0.0f));
        EACH_VECTOR(k) f[k] = b[k] = nearer_zero(b[k], splat(limit));
    }
    EACH_VECTOR(k) u[k] = positive_part(u[k]);
    if (activation == ARMNORM_RELU) return;

    if (activation == ARMNORM_GELU) log_phi(width, b, f);
    if (activation == ARMNORM_GELU_TANH) { /* (1 + tanh(t)) / 2 is the logistic function of 2 t */
        EACH_VECTOR(k) f[k] = b[k] * b[k];
        MULTIPLY_ADD(f, f[k], splat(0.0713548163f), splat(1.59576912f));
        EACH_VECTOR(k) f[k] *= b[k];
    }
    exponential(width, f);
    if (activation != ARMNORM_GELU)
        EACH_VECTOR(k) f[k] = divide(f[k], f[k] + 1);
    MULTIPLY_ADD(u, b[k], f[k], u[k]);
}
#else
/* b * F(b) in double, from the C library. */
NOINLINE double lower_tail(enum armnorm_activation activation, double b) {
    if (!(b > -800)) return 0;
    if (activation == ARMNORM_GELU) return b * __builtin_erfc(b * -0.7071067811865476) / 2;
    double slope = activation == ARMNORM_SILU ? 1 : 1.5957691216057308 * (1 + 0.044715 * b * b);
    double odds = __builtin_exp(b * slope);
    return b * odds / (1 + odds);
}

INLINE void activate(enum armnorm_activation activation, size_t width, step u) {
    EACH_VECTOR(k) {
        vec b = -absolute(u[k]);
        u[k] = (vec)((vec_bits)u[k] & ~(vec_bits)(u[k] < 0));
        if (activation == ARMNORM_RELU) continue;
        UNROLL(lane, smaller(width, LANES)) b[lane] = lower_tail(activation, b[lane]);
        u[k] += b;
    }
}
#endif
