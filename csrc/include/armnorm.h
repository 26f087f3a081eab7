/* armnorm: layer norm and its relatives. Two short functions take a float32 matrix, and armnorm_run
 * takes every operation, type and layout. A row is a set of elements that are normalised together.
 *
 * Accuracy. Let z be an element's exact normalised value, w its weight and b its bias. Let e and t
 * be the compute type's machine epsilon and smallest normal number. In every finite row,
 *
 *     |y - (z*w + b)| <= 32 e (|w| (|z| + rms(z) + t) + |b| + t) + half an ulp of y.
 *
 * With an activation or a gate, the bound has 48 in place of 32. A gate after the norm counts as
 * part of w. The mean is within 32 e (|mean| + std), and the other statistics have a relative error
 * of at most 64 e, unless they are subnormal. For a float32 statistic, e is always float32's.
 * A value beyond its type's range becomes Inf. All this assumes the default
 * floating-point mode, which armnorm never changes. On 32-bit ARM's NEON, a subnormal parameter or
 * result may count as zero.
 *
 * Special rows. In layer norm a constant row gives exactly the bias, even if eps is 0. In the other
 * norms a row of zeros does so. A row that holds NaN or Inf becomes all NaN, and an empty row's
 * statistics are NaN. The bits of a contiguous row's result depend only on that row and its
 * parameters.
 *
 * Memory. No byte outside the arrays is touched, and they need no alignment.
 *
 * Threads. The functions start no thread, and many threads may call them at once. The library
 * chooses an instruction set for the CPU as it loads.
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
 * x and y each hold `rows` rows of `columns` floats, one row after the other. y may be x itself.
 * Apart from that, no output may overlap another array. epsilon must be finite and not negative.
 * These two functions check nothing and allocate nothing. */

/* y = (x - mean) / sqrt(variance + epsilon) * scale + bias, with the biased variance.
 * scale and bias hold one value for each column. mean and variance receive one for each row. Any of
 * these four may be NULL. */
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
 * them exactly. Wider integers are rounded to double. The compute type is double if the array that
 * is normalised, the gate or y counts as double. Otherwise it is float.
 *
 * y and total must have float types, and the statistics must be FLOAT32 or FLOAT64. y may also be
 * INT8 or UINT8. The float32 result is then rounded with ties to even, and saturated. NaN becomes
 * 0. */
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
    /* One stride for each of the job's axes, in bytes. A stride of 0 broadcasts an input. NULL
     * means C order without gaps. With NULL, a weight or bias has only a row's axes, a statistic
     * has only the other axes, and any other array has all the axes. */
    const ptrdiff_t *strides;
};

/* The caller's threads. `run` must call work(argument, i) once for each i below its own argument
 * `count`, on any threads and in any order. It must return only when all those calls have returned.
 * No call of `work` waits for another. */
struct armnorm_threads {
    size_t count; /* the most threads that a job may use. A small job never calls `run` */
    void (*run)(void *context, void (*work)(void *argument, size_t i), void *argument,
                size_t count);
    void *context;
};

enum armnorm_flags {
    /* The caller knows that no output shares a byte with another array, other than in place.
     * armnorm then skips its own test, which refuses some arrays that are irregularly interleaved.
     */
    ARMNORM_NO_OVERLAP = 1,
};

enum { ARMNORM_MAX_AXES = 64 };

/* Start from zeros, and set `size`. Later releases add fields only at the end. A 0 in such a field
 * leaves the job's meaning as it is today.
 *
 * For group norm, give x of shape (N, C, ...) the shape (N, groups, C / groups, ...). Then run
 * layer norm over the axes from 2 on, with parameters that vary along axes 1 and 2. */
struct armnorm_job {
    size_t size; /* sizeof(struct armnorm_job) */
    int operation;
    unsigned flags;
    size_t rank;
    const size_t *shape;
    uint64_t axes; /* bit i is set if axis i is one of a row's */
    double eps;

    /* With a residual, x + residual is rounded to total's type, written to total, and normalised.
     * The addition is in double if x, the residual or the compute type is double, and else in
     * float. y and total may each be x or the residual itself. total may be y, if the sum is not
     * wanted. Apart from that, no output may overlap another array. */
    struct armnorm_array x, y, residual, total;
    struct armnorm_array weight, bias;

    /* The statistics have one value for each row. Layer norm has all three, and its spread is the
     * biased variance. RMS norm has only inv_std. The Lp norms have only the spread, which is the
     * norm. */
    struct armnorm_array mean, spread, inv_std;

    double weight_offset; /* is added to each weight, in the compute type. Gemma has 1 here */
    const struct armnorm_threads *threads; /* NULL keeps the job on the calling thread */

    int activation __attribute__((aligned(8))); /* so that it lies past an older job's padding */

    /* A gate has x's shape, and y may be the gate itself. Let f be the gate_activation. If
     * norm_before_gate is set, y = norm(x) * f(gate). If it is 0, y = norm(x * f(gate)), and that
     * product is in the compute type. A job with a gate has neither a residual
     * nor an activation. */
    int norm_before_gate;
    struct armnorm_array gate;
    int gate_activation;

    /* These four are for ARMNORM_STANDARDIZE alone. An element counts unless `where` is 0 there, or
     * it is NaN and omit_nan is set. `where` holds booleans or integers, and may be left out.
     * An element that does not count may hold anything, and its result is `fill`. The variance is
     * divided by the count less ddof. Unless that divisor is positive, the results of the row's
     * counted elements are NaN. The statistics are mean and spread. The spread is the square root
     * of that variance. */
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
 * depend on the threads. Arrays that are strided or byte-swapped are copied piece by piece, through
 * at most 16 MB of scratch space. A row is never split for this, so rows of several megabytes need
 * more. */
ARMNORM_API enum armnorm_status armnorm_run(const struct armnorm_job *job);

/* A sentence that names the cause. It is never NULL, and is not to be freed. */
ARMNORM_API const char *armnorm_status_message(enum armnorm_status status);

#ifdef __cplusplus
}
#endif

#endif
