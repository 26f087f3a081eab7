/* armnorm: layer norm and its relatives. Two short functions take a float32 matrix, and armnorm_run
 * takes every operation, type and layout. A row is a set of elements that are normalised together.
 *
 * Accuracy. For every finite row, with z its exact normalised value, e = 2^-23 and t = 2^-126
 * (2^-52 and 2^-1022 for float64 input),
 *
 *     |y - (z*w + b)| <= 32 e (|w| (|z| + rms(z) + t) + |b| + t) + half an ulp of y.
 *
 * With an activation or a gate the bound has 48 in place of 32, and NaN stays NaN. A gate after the
 * norm counts as part of w.
 *
 * The mean is within 32 e (|mean| + std) and the other statistics within 64 e, relatively; a value
 * beyond its type's range is Inf. This assumes the default floating-point mode, which is never
 * changed. On 32-bit ARM's NEON, subnormals may count as zero.
 *
 * Special rows. A constant row gives exactly the bias in layer norm, and so does a zero row in the
 * others, even if eps is 0. A row that holds NaN or Inf gives a row of NaN. A contiguous row's
 * result depends on that row and its parameters alone, to the bit. An empty row's statistics are
 * NaN.
 *
 * Memory. No byte outside the arrays is touched, and they need no alignment.
 *
 * Threads. The functions start no thread, and may be called from many at once. The instruction set
 * is chosen as the library loads, from what the CPU has.
 */
#ifndef ARMNORM_H
#define ARMNORM_H

#include <stddef.h>
#include <stdint.h>

#define ARMNORM_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* ---- A float32 matrix ----
 *
 * x is `rows` rows of `columns` floats, one after the other, and y is written alike. y may be x
 * itself; no output may overlap anything otherwise. epsilon must be finite and not negative. These
 * two check nothing and allocate nothing. */

/* y = (x - mean) / sqrt(variance + epsilon) * scale + bias, with the biased variance.
 * scale and bias hold `columns` values, mean and variance receive `rows`. Each may be NULL. */
ARMNORM_API void armnorm_matrix_norm_row(const float *x, const float *scale, const float *bias,
                                         float *y, float *mean, float *variance, float epsilon,
                                         size_t rows, size_t columns);

/* y = x / sqrt(mean(x^2) + epsilon) * scale. scale holds `columns` values, or is NULL. */
ARMNORM_API void armnorm_rms_norm_row(const float *x, const float *scale, float *y, float epsilon,
                                      size_t rows, size_t columns);

/* ---- Any job ---- */

/* y = z * weight + bias, where z is: */
enum armnorm_operation {
    ARMNORM_LAYER_NORM, /* (x - mean) / sqrt(variance + eps) */
    ARMNORM_RMS_NORM,   /* x / sqrt(mean(x^2) + eps) */
    ARMNORM_L2_NORM,    /* x / max(sqrt(sum(x^2)), eps) */
    ARMNORM_L1_NORM,    /* x / max(sum(|x|), eps) */
    ARMNORM_MAX_NORM,   /* x / max(max(|x|), eps) */
    /* Layer norm of the elements that count, as the job's `where` and the fields after it say. It
     * has no weight, bias, residual, gate or activation. */
    ARMNORM_STANDARDIZE,
};

/* Applied to u = z * weight + bias in the compute type, before the one rounding to y's type. */
enum armnorm_activation {
    ARMNORM_NO_ACTIVATION,
    ARMNORM_RELU,      /* max(u, 0) */
    ARMNORM_SILU,      /* u / (1 + exp(-u)) */
    ARMNORM_GELU,      /* u * (1 + erf(u / sqrt(2))) / 2 */
    ARMNORM_GELU_TANH, /* u * (1 + tanh(sqrt(2 / pi) * (u + 0.044715 * u^3))) / 2 */
};

/* The function of a gate g. */
enum armnorm_gate_activation {
    ARMNORM_GATE_SILU,    /* g / (1 + exp(-g)) */
    ARMNORM_GATE_SIGMOID, /* 1 / (1 + exp(-g)) */
};

/* An input may have any type. Booleans and integers of up to 16 bits count as float, which holds
 * them exactly, and wider integers are rounded to double. The compute type is double if what is
 * normalised, a gate or y is double, and else float. y and total have float types, and the
 * statistics FLOAT32 or FLOAT64. y may also be INT8 or UINT8: the float32 result is rounded, ties
 * to even, and saturates; NaN gives 0. */
enum armnorm_type {
    ARMNORM_FLOAT32,
    ARMNORM_FLOAT16,
    ARMNORM_BFLOAT16,
    ARMNORM_FLOAT64,
    ARMNORM_INT8,
    ARMNORM_UINT8,
    ARMNORM_INT16,
    ARMNORM_UINT16,
    ARMNORM_INT32,
    ARMNORM_UINT32,
    ARMNORM_INT64,
    ARMNORM_UINT64,
    ARMNORM_BOOL,          /* one byte; all but 0 count as 1 */
    ARMNORM_SWAPPED = 256, /* add this to a type for the other byte order */
};

struct armnorm_array {
    void *data; /* the element whose indices are all 0; NULL if the job has no such array */
    int type;
    /* In bytes, one for each of the job's axes; 0 broadcasts an input. NULL is C order without
     * gaps: over a row's axes for a parameter, over the others for a statistic, and else over all.
     */
    const ptrdiff_t *strides;
};

/* The caller's threads. `run` must call work(argument, i) once for each i below `count`, on any
 * threads and in any order, and return when all have returned. They never wait for one another. */
struct armnorm_threads {
    size_t count; /* the most that a job may ask for. A small job never calls `run` */
    void (*run)(void *context, void (*work)(void *argument, size_t i), void *argument,
                size_t count);
    void *context;
};

enum armnorm_flags {
    /* The caller knows that no output shares a byte with another array, other than in place. This
     * saves the test, which can refuse arrays that are interleaved in no regular way. */
    ARMNORM_NO_OVERLAP = 1,
};

enum { ARMNORM_MAX_AXES = 64 };

/* Start from zeros, and set `size`. Later releases add fields at the end only, and take 0 in them
 * to mean what the job means today.
 *
 * Group norm of (N, C, ...) is layer norm of (N, groups, C / groups, ...) from axis 2 on, whose
 * parameters have strides on axes 1 and 2. */
struct armnorm_job {
    size_t size; /* sizeof(struct armnorm_job) */
    int operation;
    unsigned flags;
    size_t rank;
    const size_t *shape;
    uint64_t axes; /* bit i is set if axis i is one of a row's */
    double eps;

    /* With a residual, x + residual is added in float, or in double if either or the compute type
     * is. It is rounded to total's type, written, and normalised.
     * y and total may each be x or the residual itself, element for element, and total may be y
     * if the sum is not wanted. No output may overlap anything otherwise. */
    struct armnorm_array x, y, residual, total;
    struct armnorm_array weight, bias;

    /* One value to a row. Layer norm has all three, with the biased variance as its spread. RMS
     * norm has inv_std, and the others have their norm as the spread. */
    struct armnorm_array mean, spread, inv_std;

    double weight_offset; /* added to each weight first, in the compute type: 1 for Gemma */
    const struct armnorm_threads *threads; /* NULL keeps the job on the calling thread */

    int activation __attribute__((aligned(8))); /* past the padding of a job that ends above */

    /* A gate has x's shape, and y may be the gate itself. With f for the gate_activation and
     * norm_before_gate set, y is the norm of x times f(gate). With norm_before_gate 0, y is the
     * norm of x * f(gate), a product in the compute type. A job with a gate has neither a residual
     * nor an activation. */
    int norm_before_gate;
    struct armnorm_array gate;
    int gate_activation;

    /* These four are for ARMNORM_STANDARDIZE alone. An element counts unless `where` is 0 there, or
     * it is NaN and omit_nan is set. `where` holds booleans or integers, and may be left out.
     * An element that does not count may hold anything, and its result is `fill`. The variance is
     * divided by the count less ddof. Unless that divisor is positive, the results of the row's
     * counted elements are NaN. The statistics are the mean, and the square root of that variance
     * as the spread. */
    struct armnorm_array where;
    int omit_nan;
    double ddof, fill;
};

enum armnorm_status {
    ARMNORM_OK,
    ARMNORM_BAD_SIZE,
    ARMNORM_BAD_OPERATION,
    ARMNORM_BAD_SHAPE,
    ARMNORM_BAD_EPS,
    ARMNORM_BAD_TYPE,
    ARMNORM_BAD_ARRAYS,
    ARMNORM_OVERLAP,
    ARMNORM_NO_MEMORY,
};

/* Runs a job. Unless it returns ARMNORM_OK, nothing has been written. The bits of the result do not
 * depend on the threads. It may allocate scratch space: up to 16 MB, or a few rows if those are
 * longer, and they or their parameters cannot be read or written where they lie. */
ARMNORM_API enum armnorm_status armnorm_run(const struct armnorm_job *job);

/* A sentence that names the cause. It is never NULL, and is not to be freed. */
ARMNORM_API const char *armnorm_status_message(enum armnorm_status status);

#ifdef __cplusplus
}
#endif

#endif
