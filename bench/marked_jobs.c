/* Runs each job on standard input between the cycle model's two markers. bench/cases.py writes
 * them: a line for the label, and then the numbers that read_job takes. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "armnorm.h"
#include "kernel/real-inl.h"

enum { BEGIN = 0x7ACE01, END = 0x7ACE02, MOST_AXES = 4, ARRAYS = 10 };

static double number(void) {
    double value;
    if (scanf("%lf ", &value) != 1) abort();
    return value;
}

static float normal(void) {
    return (float)(sqrt(-2 * log(1 - drand48())) * cos(2 * M_PI * drand48()));
}

/* L1 fills depend on where arrays lie against one another, so each gets a fixed place in the sets.
 */
static char *allocate(size_t bytes, size_t index) {
    enum { PERIOD = 1 << 14, STAGGER = 2576 };
    char *memory = malloc(bytes + PERIOD + index * STAGGER);
    return memory + -(uintptr_t)memory % PERIOD + index * STAGGER;
}

static void read_array(size_t index, struct armnorm_array *array, const struct armnorm_job *job,
                       ptrdiff_t strides[MOST_AXES]) {
    int type = (int)number();
    if (type < 0) return;
    double mean = number(), std = number();
    size_t count = 1, size = element_size((enum dtype)type);
    for (size_t axis = 0; axis < job->rank; axis++) {
        size_t step = (size_t)number();
        strides[axis] = (ptrdiff_t)(step * size);
        count += (job->shape[axis] - 1) * step;
    }
    char *data = allocate(count * size, index);
    for (size_t i = 0; i < count; i++) {
        double value = mean + std * normal();
        int64_t integer = type == BOOL ? value > 0 : llround(value);
        if (is_integer((enum dtype)type))
            memcpy(data + i * size, &integer, size);
        else if (type == FLOAT64)
            memcpy(data + i * size, &value, size);
        else
            write_element((enum dtype)type, data + i * size, (real)value);
    }
    *array = (struct armnorm_array){data, type, strides};
}

static void read_job(struct armnorm_job *job) {
    static size_t shape[MOST_AXES];
    static ptrdiff_t strides[ARRAYS][MOST_AXES];
    *job = (struct armnorm_job){.size = sizeof *job, .shape = shape, .fill = NAN};
    job->operation = (int)number();
    job->activation = (int)number();
    job->norm_before_gate = (int)number();
    job->omit_nan = (int)number();
    job->eps = number();
    job->axes = (uint64_t)number();
    job->rank = (size_t)number();
    for (size_t axis = 0; axis < job->rank; axis++) shape[axis] = (size_t)number();
    struct armnorm_array *arrays[ARRAYS] = {&job->x,      &job->y,    &job->residual, &job->total,
                                            &job->weight, &job->bias, &job->mean,     &job->spread,
                                            &job->gate,   &job->where};
    srand48(1);
    for (size_t i = 0; i < ARRAYS; i++) read_array(i, arrays[i], job, strides[i]);
}

/* The peers were measured through entry points like the two for a matrix. */
static void run(const struct armnorm_job *job, bool as_matrix, int begin, int end) {
    void *x = job->x.data, *y = job->y.data, *weight = job->weight.data, *bias = job->bias.data;
    size_t rows = job->shape[0], columns = job->shape[1];
    enum armnorm_status status = ARMNORM_OK;
    if (!as_matrix) {
        close(begin);
        status = armnorm_run(job);
        close(end);
    } else if (job->operation == ARMNORM_LAYER_NORM) {
        close(begin);
        armnorm_matrix_norm_row(x, weight, bias, y, job->mean.data, job->spread.data, 1e-5f, rows,
                                columns);
        close(end);
    } else {
        close(begin);
        armnorm_rms_norm_row(x, weight, y, 1e-5f, rows, columns);
        close(end);
    }
    if (status != ARMNORM_OK) fputs(armnorm_status_message(status), stderr), exit(1);
}

int main(void) {
    for (char label[200]; fgets(label, sizeof label, stdin);) {
        struct armnorm_job job;
        bool as_matrix = number();
        read_job(&job);
        run(&job, as_matrix, -1, -1); /* binds the symbols, and chooses the backend */
        printf("region: %s", label);
        fflush(stdout);
        run(&job, as_matrix, BEGIN, END);
    }
}
