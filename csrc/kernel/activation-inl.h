/* The activations, on one step in registers. Each is u * F(u) for a distribution function F with
 * F(u) = 1 - F(-u). So with a = |u|,
 *
 *     u * F(u) = max(u, 0) - a * F(-a),
 *
 * in which nothing overflows or cancels. a is clamped where F(-a) comes out as 0, so that huge and
 * infinite inputs give max(u, 0). That term also carries a NaN through.
 *
 * Error budget, in units of 2^-23 |u|. The contract has 48, of which the norm's 32 become 36 at the
 * steepest slope. An activation costs under 2. A gate needs SiLU's relative error, which is under 8
 * from -80 up. tests/c/activations.c checks both, and can do so for every float32.
 *
 * In float it needs these primitives, beyond those of vector-inl.h:
 *
 *     min_magnitude(a, b)    the smaller of two magnitudes; NaN loses
 *     FUSES                  whether multiply_add rounds only once
 *
 * With HAS_RECIPROCAL_STEPS it also needs reciprocal_estimate and reciprocal_step. */
#pragma once

static const double SQRT_8_OVER_PI = 1.5957691216057308,
                    CUBIC = 0.044715; /* gelu_tanh's constants */

#ifndef REAL_IS_DOUBLE
typedef int32_t vec_bits __attribute__((vector_size(sizeof(vec))));

/* tools/fit_polynomials.py fits these, and says what each approximates. Their errors are 0.9, 3.7
 * and 1.0 units. */
static const float EXP[] = {-0.4999923f, 0.16667113f, -0.04189019f, 0.008312716f};
static const float EXP_RATIO[] = {12.030058f, 6.0149918f};
static const float NORMAL_TAIL[] = {0.69314694f,  0.7978974f,    0.31819466f,    0.03671563f,
                                    -0.00537714f, 0.0004572887f, -1.3392397e-05f};

/* result = a * b + c. Each operation is written for all of a step's vectors, to hide its latency.
 */
#define MULTIPLY_ADD(result, a, b, c) \
    EACH_VECTOR(k) result[k] = multiply_add(a, b, c)

/* exp(-c v) = power * exp(-c r), with |c r| <= ln(2) / 2, for c v from 0 to 88.3. r takes v's
 * place. The power of two is 0 from 87.7 on. c is a constant, and costs nothing. */
INLINE void reduce(size_t width, float c, step v, step power) {
    /* Floats near 1.5 * 2^23 are integers, so adding rounds. The low bits are then the exponent. */
    const float rounder = 0x1.8p23f + 127;
    step n;
    MULTIPLY_ADD(power, v[k], splat(-0x1.715476p0f * c), splat(rounder));
    EACH_VECTOR(k) n[k] = power[k] - rounder;
    /* Unless the product is exact, ln(2) needs a short first term. */
    MULTIPLY_ADD(v, n[k], splat((FUSES ? 0x1.62e43p-1f : 0x1.62e4p-1f) / c), v[k]);
    if (!FUSES) MULTIPLY_ADD(v, n[k], splat(0x1.7f7d1cp-20f / c), v[k]);
    EACH_VECTOR(k) power[k] = (vec)((vec_bits)power[k] << 23);
}

/* v becomes -1 / (1 + exp(c v)). That takes a divide anyway, so exp is a ratio, which needs fewer
 * terms. */
INLINE void minus_logistic_tail(size_t width, float c, step v) {
    step power, even, numerator, denominator;
    reduce(width, c, v, power);
    MULTIPLY_ADD(even, v[k], v[k], splat(EXP_RATIO[0] / (c * c)));
    EACH_VECTOR(k) v[k] *= EXP_RATIO[1] / c;
    EACH_VECTOR(k) numerator[k] = v[k] - even[k];
    EACH_VECTOR(k) denominator[k] = v[k] + even[k];
    EACH_VECTOR(k) numerator[k] *= power[k];
    EACH_VECTOR(k) denominator[k] -= numerator[k];
#ifdef HAS_RECIPROCAL_STEPS /* Such a backend's divide is slower than two Newton steps. */
    EACH_VECTOR(k) v[k] = reciprocal_estimate(denominator[k]);
    UNROLL(newton_step, 2) {
        EACH_VECTOR(k) even[k] = reciprocal_step(denominator[k], v[k]);
        if (newton_step == 1)
            EACH_VECTOR(k) v[k] *= numerator[k];
        EACH_VECTOR(k) v[k] *= even[k];
    }
#else
    EACH_VECTOR(k) v[k] = numerator[k] / denominator[k];
#endif
}

/* -a * Phi(-a), as two factors: a becomes one, and r the other. The polynomials are in Estrin's
 * scheme, which has short chains, and few multiply-adds onto a constant, which must be copied first
 * where the instruction overwrites its addend. */
INLINE void minus_normal_tail(size_t width, step a, step r) {
    step square, high, low, power;
    EACH_VECTOR(k) square[k] = a[k] * a[k];
    MULTIPLY_ADD(high, a[k], splat(NORMAL_TAIL[5]), splat(NORMAL_TAIL[4]));
    MULTIPLY_ADD(low, a[k], splat(NORMAL_TAIL[3]), splat(NORMAL_TAIL[2]));
    MULTIPLY_ADD(high, square[k], splat(NORMAL_TAIL[6]), high[k]);
    MULTIPLY_ADD(r, a[k], splat(NORMAL_TAIL[1]), splat(NORMAL_TAIL[0]));
    MULTIPLY_ADD(low, square[k], high[k], low[k]);
    MULTIPLY_ADD(r, square[k], low[k], r[k]);
    reduce(width, 1, r, power);
    EACH_VECTOR(k) a[k] *= power[k];
    MULTIPLY_ADD(high, r[k], splat(EXP[3]), splat(EXP[2]));
    MULTIPLY_ADD(low, r[k], splat(EXP[1]), splat(EXP[0]));
    EACH_VECTOR(k) square[k] = r[k] * r[k];
    EACH_VECTOR(k) r[k] -= 1;
    MULTIPLY_ADD(low, square[k], high[k], low[k]);
    MULTIPLY_ADD(r, square[k], low[k], r[k]);
}

/* Each limit is where the exponential's argument reaches 88. */
INLINE void clamp(size_t width, float limit, step a, step copy) {
    EACH_VECTOR(k) copy[k] = a[k] = min_magnitude(a[k], splat(limit));
}

INLINE void activate(enum armnorm_activation activation, size_t width, step u) {
    step a, tail = {0};
    EACH_VECTOR(k) a[k] = absolute(u[k]);
    EACH_VECTOR(k) u[k] = positive_part(u[k]);
    switch (activation) {
    case ARMNORM_NO_ACTIVATION: __builtin_unreachable();
    case ARMNORM_RELU: return;
    case ARMNORM_SILU:
        clamp(width, 88, a, tail);
        minus_logistic_tail(width, 1, tail);
        break;
    case ARMNORM_GELU:
        clamp(width, 12.416f, a, tail);
        minus_normal_tail(width, a, tail);
        break;
    case ARMNORM_GELU_TANH: /* (1 + tanh(t)) / 2 is the logistic function of 2 t */
        clamp(width, 10.03f, a, tail);
        EACH_VECTOR(k) tail[k] = a[k] * a[k];
        EACH_VECTOR(k) tail[k] += (float)(1 / CUBIC);
        EACH_VECTOR(k) tail[k] *= a[k];
        minus_logistic_tail(width, (float)(SQRT_8_OVER_PI * CUBIC), tail);
    }
    MULTIPLY_ADD(u, a[k], tail[k], u[k]);
}
#else
/* a * F(-a) in double, from the C library. */
NOINLINE double times_tail(enum armnorm_activation activation, double a) {
    if (!(a < 800)) return 0;
    switch (activation) {
    case ARMNORM_NO_ACTIVATION:
    case ARMNORM_RELU: break;
    case ARMNORM_SILU: return a / (1 + __builtin_exp(a));
    case ARMNORM_GELU: return a * __builtin_erfc(a * 0.7071067811865476) / 2;
    case ARMNORM_GELU_TANH:
        return a / (1 + __builtin_exp(SQRT_8_OVER_PI * a * (1 + CUBIC * a * a)));
    }
    return 0;
}

INLINE void activate(enum armnorm_activation activation, size_t width, step u) {
    EACH_VECTOR(k) {
        vec a = absolute(u[k]);
        u[k] = positive_part(u[k]);
        if (activation == ARMNORM_RELU) continue;
        UNROLL(lane, smaller(width, LANES)) a[lane] = times_tail(activation, a[lane]);
        u[k] -= a;
    }
}
#endif
