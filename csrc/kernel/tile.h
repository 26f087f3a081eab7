/* What a kernel is given: a tile of a job, in a layout and in types that it can take as they are.
 *
 * A row is a set of elements that are normalised together, and a tile is some rows. Its layout is:
 *   in rows:    a row's elements are adjacent, and an array's stride leads to the next row;
 *   in columns: the rows lie side by side, and the stride leads to their next elements.
 *               A line is one element of each row, and a lane is a place in a line.
 *
 * In columns the microkernels take a panel, which is a few whole lines of a tile. A panel is a
 * struct tile too, but it is measured in `lines` and `lanes`. Those are other names for `rows` and
 * `length`, so code that slices a tile in rows slices a panel too. A lane of a line is a lane of
 * some vector. */
#pragma once

#include "armnorm.h"
#include "kernel/compiler.h"
#include "kernel/roles.h"

/* armnorm.h's, under short names. To the kernels, standardize is layer norm with options. */
enum operation { LAYER_NORM, RMS_NORM, L2_NORM, L1_NORM, MAX_NORM };
// clang-format off
enum dtype {
    FLOAT32, FLOAT16, BFLOAT16, FLOAT64, INT8, UINT8,  /* those that y may have */
    INT16, UINT16, INT32, UINT32, INT64, UINT64, BOOL,
    ONE_VALUE, /* of a mask that has one value for a whole row or line. Its size is 0 */
};
// clang-format on
_Static_assert(+MAX_NORM == ARMNORM_MAX_NORM && +BOOL == ARMNORM_BOOL, "as in armnorm.h");

struct array {
    char *data; /* any alignment; NULL for an array that the tile does not have */
    enum dtype type;
    ptrdiff_t stride; /* in bytes */
};

/* A parallel loop. No two tasks that run at once have the same `worker`. */
typedef void task_function(void *context, size_t task, size_t worker);
struct team {
    void (*run)(const struct team *, task_function *, void *context, size_t tasks);
    const void *context;
    size_t workers;
};

/* What standardize adds to layer norm. */
struct standardize {
    double ddof, fill;
    bool omits_nan;
    size_t mask_size; /* of a value of the mask, even if its type is ONE_VALUE */

    /* Reads `count` elements of a scattered mask as bytes, from number `first` on. It may write up
     * to MASK_SLACK bytes beyond them. */
    void (*gather)(const void *context, size_t first, size_t count, char *to);
    const void *context;
};
enum { MASK_SLACK = 16 };

/* A mask is scattered if the kernels cannot load it where it lies, as when it is broadcast. The
 * tile's `where` then holds no address, but this base plus the number of its first element. So it
 * is sliced like an array of packed bytes. The base only keeps it from being NULL. */
#define MASK_INDEX_BASE ((uintptr_t)CACHE_LINE)

/* The fields of a job that choose a value of an enum, each with the last value that it may have.
 * The runtime checks them, and copies them to the tile's fields of the same names. */
#define EACH_CHOICE(C)                                        \
    C(enum operation, operation, ARMNORM_STANDARDIZE)         \
    C(enum armnorm_activation, activation, ARMNORM_GELU_TANH) \
    C(enum armnorm_gate_activation, gate_activation, ARMNORM_GATE_SIGMOID)

#define CHOICE_FIELD(type, field, last) type field;
#define ROLE_FIELD(role, field) struct array field;

struct tile {
    /* With a residual, total = x + residual is rounded to total's type, written, and normalised.
     * With a gate, y is multiplied by its activation. y and total may each be an input of x's
     * shape. The statistics are adjacent values of the compute type; `spread` is the variance or
     * the Lp norm, or in standardize the std. x may be integers that the compute type holds, unless
     * it has a residual. */
    union {
        struct {
            EACH_ARRAY(ROLE_FIELD)
        };
        struct array arrays[ROLES];
    };
    EACH_CHOICE(CHOICE_FIELD)
    union {
        size_t rows, lines;
    };
    union {
        size_t length, lanes; /* never 0 */
    };
    double eps;

    /* The parameters have a stride of 0 if all rows, or all lines, share them. They have the
     * compute type, except that one with a value for each element of a long row, or of a tile in
     * columns, may have any float type.
     * In rows, a row is `parts` equal parts of over 16 elements, or just one. Each part has one
     * value if `uniform`, and else all parts have the same values, one to an element.
     * In columns, each row has `group` adjacent lanes of every line. A line has one value if
     * `uniform`, and else one to a lane. */
    size_t parts, group; /* `group` is 0 in rows */
    bool uniform;

    const struct standardize *standardize; /* NULL in the other operations */
    bool masked;                           /* by `where`, or because NaN is omitted */
    bool scattered;                        /* `where` must be gathered: see MASK_INDEX_BASE */

    bool via_float32;        /* y is the float32 result, rounded again */
    bool beyond_cache;       /* the whole job is too large for y to stay cached */
    bool accumulates;        /* in columns: add to the lanes' sums, and do not set them */
    char *widened;           /* where a sum with WIDENS leaves x, as adjacent rows of reals */
    const struct team *team; /* may share the work on a long row; NULL for this thread alone */
};

/* The general kernels of one instruction set, in one compute type. */
struct kernels {
    void (*rows)(const struct tile *);
    void (*columns)(const struct tile *, void *scratch); /* of at most STRIP_LANES lanes */
    void (*add)(const struct tile *);                    /* only the total, in rows */
    void (*map)(const struct tile *); /* no norm: only x's conversion, activation or gate */
    size_t scratch_size;
};

enum {
    CACHE_LINE = 64,
    /* A row up to this length may stay in registers, so it has a parameter to each element. */
    SHORT_ROW = 16,
    STRIP_LANES = 1024,
    NARROW_STRIP = 32, /* lanes: with fewer, adjacent lines are taken as one to fill the vectors */
    /* Long work is summed in segments. Their bounds follow from its size alone, so the thread count
     * cannot change a bit of the result. Under 4 segments are not worth waking a thread for. */
    SEGMENT_ELEMENTS = 1 << 15,
    LONG_ROW = 4 * SEGMENT_ELEMENTS,
    MAX_SEGMENTS = 16,
};

INLINE size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
INLINE size_t larger(size_t a, size_t b) { return a > b ? a : b; }
INLINE size_t divide_up(size_t a, size_t b) { return (a + b - 1) / b; }

INLINE size_t count_segments(size_t elements) {
    return elements < LONG_ROW ? 1 : smaller(elements / SEGMENT_ELEMENTS, MAX_SEGMENTS);
}

INLINE void parallel_for(const struct team *team, task_function *run, void *context, size_t tasks) {
    if (team) return team->run(team, run, context, tasks);
    for (size_t task = 0; task < tasks; task++) run(context, task, 0);
}

/* ---- Arrays and slices, in rows ---- */

INLINE size_t element_size(enum dtype type) {
    static const unsigned char sizes[] = {
        [FLOAT32] = 4, [FLOAT16] = 2, [BFLOAT16] = 2, [FLOAT64] = 8,   [INT8] = 1,
        [UINT8] = 1,   [INT16] = 2,   [UINT16] = 2,   [INT32] = 4,     [UINT32] = 4,
        [INT64] = 8,   [UINT64] = 8,  [BOOL] = 1,     [ONE_VALUE] = 0,
    };
    return sizes[type];
}

INLINE bool is_integer(enum dtype type) { return type >= INT8; }
INLINE bool is_signed(enum dtype type) {
    return type == INT8 || type == INT16 || type == INT32 || type == INT64;
}

/* Of an integer of `size` bytes, in either byte order. */
INLINE bool is_nonzero(size_t size, const char *from) {
    uint64_t value = 0;
    __builtin_memcpy(&value, from, size);
    return value != 0;
}

INLINE char *row_at(const struct array *array, size_t row) {
    return array->data + (ptrdiff_t)row * array->stride;
}

INLINE bool is_dense(const struct array *array, size_t length) {
    return array->stride == (ptrdiff_t)(length * element_size(array->type));
}

INLINE bool has_parameters(const struct tile *tile) { return tile->weight.data || tile->bias.data; }

INLINE bool shares_parameters(const struct tile *tile) {
    return !(tile->weight.stride | tile->bias.stride);
}

/* Whether something stands between z * weight + bias and its rounding to y's type. */
INLINE bool has_epilogue(const struct tile *tile) {
    return tile->activation || tile->gate.data || tile->via_float32;
}

INLINE void skip_rows(struct tile *tile, size_t count) {
    UNROLL(role, ROLES)
        if (tile->arrays[role].data) tile->arrays[role].data = row_at(&tile->arrays[role], count);
}

INLINE void skip_elements(struct tile *tile, unsigned roles, size_t count) {
    UNROLL(role, ROLES)
        if (roles & BIT(role) && tile->arrays[role].data)
            tile->arrays[role].data += count * element_size(tile->arrays[role].type);
}

NOINLINE void slice_rows(struct tile *slice, const struct tile *tile, size_t first, size_t count) {
    *slice = *tile;
    skip_rows(slice, first);
    slice->rows = count;
}

/* The parameters move along if they have a value for each element. */
NOINLINE void slice_columns(struct tile *slice, const struct tile *tile, size_t first,
                            size_t count) {
    *slice = *tile;
    slice->length = count;
    if (first) skip_elements(slice, tile->uniform ? LIKE_X : LIKE_X | PARAMETERS, first);
}
