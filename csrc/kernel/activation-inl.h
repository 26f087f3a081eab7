/* The activations, on one step in registers. Each is u * F(u) for a distribution function F with
 * F(u) = 1 - F(-u). So with a = |u|,
 *
 *     u * F(u) = max(u, 0) - a * F(-a),
 *
 * in which nothing overflows or cancels. a is clamped where F(-a) comes out as 0, so that huge and
 * infinite inputs give max(u, 0). That term also carries a NaN through.
 *
 * Error budget, in units of e |u|, where e is 2^-23 or 2^-52. The contract has 48, of which the
 * norm's 32 become 36 at the steepest slope. An activation costs under 2. tests/c/activations.c
 * checks that, and can do so for every float32.
 *
 * A backend with HAS_RECIPROCAL_STEPS supplies reciprocal_estimate and reciprocal_step. */
#pragma once

/* tools/fit_polynomials.py fits the tables, and says what each approximates. Their errors are under
 * 1 unit, but for 3.7 in float's EXP_EVEN and EXP_ODD. At each limit an exponential becomes 0. */
#ifdef REAL_IS_DOUBLE
enum { FRACTION_BITS = 52, EXPONENT_BIAS = 1023, NEWTON_STEPS = 3 };
static const double LN2_HIGH = 0x1.62e42fefa38p-1, LN2_LOW = 0x1.ef35793c7673p-45;
static const double EXP_EVEN[] = {1008.3362075913064, 112.03402052786198};
static const double EXP_ODD[] = {504.1681037956532, 14.003001614295444, 0.03331667619866809};
static const double NORMAL_TAIL_P[] = {2491.58919688629,   2502.941856206623, 1268.1165972186425,
                                       383.7006931159325,  72.11593549996363, 7.924098876155787,
                                       0.39894961050801037};
static const double NORMAL_TAIL_Q[] = {
    4983.17839377258,  8981.884816530863,  7211.1512195685755, 3355.4589030793354,
    981.8635555882321, 181.75239870405292, 19.86353052391913,  1.0};
static const double SILU_LIMIT = 709, GELU_LIMIT = 37.656, GELU_TANH_LIMIT = 21.152;
#else
enum { FRACTION_BITS = 23, EXPONENT_BIAS = 127, NEWTON_STEPS = 2 };
static const float LN2_HIGH = FUSES ? 0x1.62e43p-1f : 0x1.62e4p-1f,
                   LN2_LOW = FUSES ? 0 : 0x1.7f7d1cp-20f;
static const float EXP_EVEN[] = {12.030058f};
static const float EXP_ODD[] = {6.0149918f};
static const float EXP[] = {-0.4999923f, 0.16667113f, -0.04189019f, 0.008312716f};
static const float NORMAL_TAIL[] = {0.69314694f,  0.7978974f,    0.31819466f,    0.03671563f,
                                    -0.00537714f, 0.0004572887f, -1.3392397e-05f};
static const float SILU_LIMIT = 88, GELU_LIMIT = 12.416f, GELU_TANH_LIMIT = 10.03f;
#endif

static const double LOG2_E = 1.4426950408889634;
static const double SQRT_8_OVER_PI = 1.5957691216057308, CUBIC = 0.044715; /* in gelu_tanh */

/* ---- Arithmetic. Each operation is written for all of a step's vectors, to hide its latency. ----
 */

/* result = a * b + c */
#define MULTIPLY_ADD(result, a, b, c) \
    EACH_VECTOR(k) result[k] = multiply_add(a, b, c)

/* Horner's scheme in x^2, over up to four pairs of terms. That has short chains, and few
 * multiply-adds onto a constant, which must be copied first where the instruction overwrites its
 * addend. */
#define POLYNOMIAL(result, table, x, square) \
    polynomial(width, table, sizeof table / sizeof *table, x, square, result)

INLINE void polynomial(size_t width, const real table[], size_t terms, const step x,
                       const step square, step result) {
    step pairs[4]; /* the highest first */
    size_t count = terms / 2, odd = terms % 2;
    UNROLL(i, count) {
        const real *two = table + 2 * (count - 1 - i);
        MULTIPLY_ADD(pairs[i], x[k], splat(two[1]), splat(two[0]));
    }
    EACH_VECTOR(k) result[k] = odd ? splat(table[terms - 1]) : pairs[0][k];
    UNROLL(i, count)
        if (odd || i > 0) MULTIPLY_ADD(result, square[k], result[k], pairs[i][k]);
}

INLINE void divide(size_t width, const step numerator, const step denominator, step quotient) {
#ifdef HAS_RECIPROCAL_STEPS /* Such a backend's divide is slower than Newton's method. */
    step correction;
    EACH_VECTOR(k) quotient[k] = reciprocal_estimate(denominator[k]);
    UNROLL(newton_step, NEWTON_STEPS - 1) {
        EACH_VECTOR(k) correction[k] = reciprocal_step(denominator[k], quotient[k]);
        EACH_VECTOR(k) quotient[k] *= correction[k];
    }
    EACH_VECTOR(k) correction[k] = reciprocal_step(denominator[k], quotient[k]);
    EACH_VECTOR(k) quotient[k] *= numerator[k]; /* while the last correction is on its way */
    EACH_VECTOR(k) quotient[k] *= correction[k];
#else
    EACH_VECTOR(k) quotient[k] = numerator[k] / denominator[k];
#endif
}

/* ---- The exponential. c is always a constant, and costs nothing. ---- */

/* exp(-c v) = power * exp(-c r), with |c r| <= ln(2) / 2, while |c v| is at most SILU_LIMIT. r
 * takes v's place. A power of two that would be subnormal is 0. */
INLINE void reduce(size_t width, real c, step v, step power) {
    /* Reals this large are integers, so adding rounds. The low bits are then the exponent. */
    const real rounder = (real)(3ull << (FRACTION_BITS - 1)) + EXPONENT_BIAS;
    step n;
    MULTIPLY_ADD(power, v[k], splat((real)-LOG2_E * c), splat(rounder));
    EACH_VECTOR(k) n[k] = power[k] - rounder;
    MULTIPLY_ADD(v, n[k], splat(LN2_HIGH / c), v[k]);
    if (LN2_LOW != 0) MULTIPLY_ADD(v, n[k], splat(LN2_LOW / c), v[k]);
    EACH_VECTOR(k) power[k] = (vec)((lane_mask)power[k] << FRACTION_BITS);
}

/* exp(-c v) = power * (even - odd) / (even + odd). A ratio needs fewer terms than a polynomial, and
 * its callers divide anyway. v is overwritten. */
INLINE void exp_as_ratio(size_t width, real c, step v, step power, step even, step odd) {
    reduce(width, c, v, power);
#ifdef REAL_IS_DOUBLE
    step square;
    EACH_VECTOR(k) square[k] = v[k] * v[k];
    MULTIPLY_ADD(odd, square[k], splat(EXP_ODD[2] * c), splat(EXP_ODD[1] / c));
    EACH_VECTOR(k) even[k] = square[k] + EXP_EVEN[1] / (c * c);
    MULTIPLY_ADD(odd, square[k], odd[k], splat(EXP_ODD[0] / (c * c * c)));
    MULTIPLY_ADD(even, square[k], even[k], splat(EXP_EVEN[0] / (c * c * c * c)));
    EACH_VECTOR(k) odd[k] *= v[k];
#else
    MULTIPLY_ADD(even, v[k], v[k], splat(EXP_EVEN[0] / (c * c)));
    EACH_VECTOR(k) odd[k] = v[k] * (EXP_ODD[0] / c);
#endif
}

/* ---- The tails of the distributions, negated for the multiply-add that follows ---- */

/* v becomes -1 / (1 + exp(c v)). */
INLINE void minus_logistic_tail(size_t width, real c, step v) {
    step power, even, odd, numerator, denominator;
    exp_as_ratio(width, c, v, power, even, odd);
    EACH_VECTOR(k) numerator[k] = odd[k] - even[k];
    EACH_VECTOR(k) denominator[k] = odd[k] + even[k];
    EACH_VECTOR(k) numerator[k] *= power[k];
    EACH_VECTOR(k) denominator[k] -= numerator[k];
    divide(width, numerator, denominator, v);
}

/* -a * Phi(-a), as two factors: a becomes one, and `tail` the other. */
#ifdef REAL_IS_DOUBLE
/* Phi(-a) = exp(-a^2 / 2) P(a) / Q(a). The two ratios share one divide. */
INLINE void minus_normal_tail(size_t width, step a, step tail) {
    step square, numerator, denominator, power, even, odd;
    EACH_VECTOR(k) square[k] = a[k] * a[k];
    POLYNOMIAL(numerator, NORMAL_TAIL_P, a, square);
    POLYNOMIAL(denominator, NORMAL_TAIL_Q, a, square);
    EACH_VECTOR(k) a[k] *= numerator[k];
    exp_as_ratio(width, 0.5, square, power, even, odd);
    EACH_VECTOR(k) numerator[k] = odd[k] - even[k];
    EACH_VECTOR(k) even[k] += odd[k];
    EACH_VECTOR(k) numerator[k] *= power[k];
    EACH_VECTOR(k) denominator[k] *= even[k];
    divide(width, numerator, denominator, tail);
}
#else
/* Phi(-a) = exp(-P(a)). In float P is short, and so is a polynomial for exp, so nothing divides. */
INLINE void minus_normal_tail(size_t width, step a, step tail) {
    step square, r, power;
    EACH_VECTOR(k) square[k] = a[k] * a[k];
    POLYNOMIAL(r, NORMAL_TAIL, a, square);
    reduce(width, 1, r, power);
    EACH_VECTOR(k) a[k] *= power[k];
    EACH_VECTOR(k) square[k] = r[k] * r[k];
    POLYNOMIAL(tail, EXP, r, square);
    EACH_VECTOR(k) r[k] -= 1;
    MULTIPLY_ADD(tail, square[k], tail[k], r[k]);
}
#endif

/* ---- The activations ---- */

INLINE void clamp(size_t width, real limit, step a, step copy) {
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
        clamp(width, SILU_LIMIT, a, tail);
        minus_logistic_tail(width, 1, tail);
        break;
    case ARMNORM_GELU:
        clamp(width, GELU_LIMIT, a, tail);
        minus_normal_tail(width, a, tail);
        break;
    case ARMNORM_GELU_TANH: /* (1 + tanh(t)) / 2 is the logistic function of 2 t */
        clamp(width, GELU_TANH_LIMIT, a, tail);
        EACH_VECTOR(k) tail[k] = a[k] * a[k];
        EACH_VECTOR(k) tail[k] += (real)(1 / CUBIC);
        EACH_VECTOR(k) tail[k] *= a[k];
        minus_logistic_tail(width, (real)(SQRT_8_OVER_PI * CUBIC), tail);
    }
    MULTIPLY_ADD(u, a[k], tail[k], u[k]);
}
