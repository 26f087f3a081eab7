/* How the microkernels hold 1, 2 or 4 rows in registers at once. */
#pragma once

#include "arch/neon/steps.h"
#include "kernel/statistics-inl.h"
#include "kernel/vector-inl.h"

#define HAS_ROW_MICROKERNELS /* row_microkernels-inl.h says what these mean */
enum { ROWS_TOGETHER = 4, PREFETCHED_BYTES = 8192 };
enum { KEEPS_FLOAT16 = true, RUNS_IN_ORDER = true };

/* ---- One statistic of those rows in one register, a lane to a row ---- */

/* One row's value fills all lanes. */
INLINE vec load_lanes(const real *from, size_t rows) {
    if (rows == 1) return splat(*from);
    return rows == 2 ? vcombine_f32(vld1_f32(from), vdup_n_f32(0)) : vld1q_f32(from);
}

INLINE void store_lanes(real *to, vec v, size_t first, size_t rows) {
    if (rows == 1)
        *to = v[first];
    else if (rows == 2)
        vst1_f32(to, first ? vget_high_f32(v) : vget_low_f32(v));
    else
        vst1q_f32(to, v);
}

INLINE vec pairwise(bool absmax, vec a, vec b) {
    return absmax ? (vec)vpmaxq_u32((uint32x4_t)a, (uint32x4_t)b) : vpaddq_f32(a, b);
}

/* The total, or the largest magnitude, of each of 1, 2 or 4 vectors, a lane to each. */
INLINE vec across_lanes(bool absmax, size_t count, const vec v[]) {
    vec low = pairwise(absmax, v[0], v[1 % count]);
    return pairwise(absmax, low, count == 4 ? pairwise(absmax, v[2], v[3]) : low);
}

/* An instruction on v, in place, whose last operand is one lane of `lanes`. Given the intrinsic,
 * clang spreads each lane over a register of its own before the loop, which then spills. */
#define BY_LANE(instruction, v, lanes, lane, other)                                       \
    do {                                                                                  \
        if (lane == 0)                                                                    \
            __asm__ volatile(instruction ", %1.s[0]" : "+w"(v) : "w"(lanes), "w"(other)); \
        if (lane == 1)                                                                    \
            __asm__ volatile(instruction ", %1.s[1]" : "+w"(v) : "w"(lanes), "w"(other)); \
        if (lane == 2)                                                                    \
            __asm__ volatile(instruction ", %1.s[2]" : "+w"(v) : "w"(lanes), "w"(other)); \
        if (lane == 3)                                                                    \
            __asm__ volatile(instruction ", %1.s[3]" : "+w"(v) : "w"(lanes), "w"(other)); \
    } while (0)

INLINE vec times_lane(vec v, vec lanes, size_t lane) {
    BY_LANE("fmul %0.4s, %0.4s", v, lanes, lane, lanes);
    return v;
}

/* v - multiplier * lanes[lane]. There is no fsub by lane, but by ones this has the same bits. */
INLINE vec minus_lane(vec v, vec multiplier, vec lanes, size_t lane) {
    BY_LANE("fmls %0.4s, %2.4s", v, lanes, lane, multiplier);
    return v;
}

/* ---- Their elements ---- */

INLINE void advance(const char **cursor, enum dtype type, ptrdiff_t columns) {
    *cursor += columns * (ptrdiff_t)element_size(type);
    OPAQUE(*cursor);
}

/* `width` is STEP, which leaves a 16-bit type packed, or LANES. */
INLINE void load_at(enum dtype type, const char *from, size_t width, vec v[]) {
    if (width == STEP)
        load_packed(type, from, v);
    else
        v[0] = load_vec(type, from);
}

/* The same, and moves on. A load of several registers takes no offset, but can move its pointer at
 * no cost; clang must be kept from adding those moves up. Single loads take offsets. */
INLINE void load_advance(enum dtype type, const char **cursor, size_t width, vec v[]) {
    load_at(type, *cursor, width, v);
    *cursor += width * element_size(type);
    if (MOVES_WHOLE_STEPS) OPAQUE(*cursor);
}

/* Stores, and moves on. A whole step must be packed already. */
INLINE void store_advance(enum dtype type, char **to, size_t width, const vec v[]) {
    if (width == STEP)
        store_packed(type, *to, v);
    else
        store_vec(type, *to, v[0]);
    *to += width * element_size(type);
    OPAQUE(*to);
}

/* What is in registers at one time. Its vectors are numbered row by row:
 *
 *                      a step: 16 columns                    two steps               LANES wide
 *     first_row        [ 0 | 1 | 2 | 3 ]      or     [ 0 | 1 | 2 | 3 ][ 4 | ... ]   or   [ 0 ]
 *     first_row + 1    [ 4 | 5 | 6 | 7 ]                                                 [ 1 ] ...
 *
 * Every field is a constant wherever one is used, so that the loops over it unroll. */
struct microtile {
    size_t first_row, rows;
    size_t first_column, columns; /* counted from where the loop's iteration starts */
};

enum { MICROTILE_VECTORS = 8 };

INLINE size_t vectors_in(struct microtile mt) { return mt.rows * mt.columns / LANES; }
INLINE size_t width_of(struct microtile mt) { return mt.columns >= STEP ? STEP : LANES; }
INLINE size_t row_of(struct microtile mt, size_t i) {
    return mt.first_row + i * LANES / mt.columns;
}
INLINE size_t column_of(struct microtile mt, size_t i) {
    return mt.first_column + i * LANES % mt.columns;
}

#define EACH_OF_MICROTILE(i) UNROLL(i, vectors_in(mt))
/* The first vector of each of its steps, or of its rows if those are narrower. */
#define EACH_STEP(i) UNROLLED for (size_t i = 0; i < vectors_in(mt); i += width_of(mt) / LANES)

INLINE void load_microtile(enum dtype type, const char *cursors[], struct microtile mt, vec v[]) {
    EACH_STEP(i) load_advance(type, &cursors[row_of(mt, i)], width_of(mt), v + i);
}

INLINE void unpack_microtile(enum dtype type, struct microtile mt, vec v[]) {
    if (width_of(mt) == STEP) unpack(type, vectors_in(mt), v);
}

INLINE void store_microtile(enum dtype type, char *pointers[], struct microtile mt, vec v[]) {
    size_t width = width_of(mt);
    if (width == STEP) pack(type, vectors_in(mt), v);
    EACH_STEP(i)
        store_advance(type, &pointers[row_of(mt, i)], width,
                      v + (width == STEP ? i * element_size(type) / 4 : i));
}

/* An iteration covers `columns` columns of each row, in as few microtiles as hold them. */
INLINE size_t microtiles_in(size_t rows, size_t columns) {
    return divide_up(rows * columns, MICROTILE_VECTORS * LANES);
}

INLINE struct microtile microtile_of(size_t rows, size_t columns, size_t index) {
    if (microtiles_in(rows, columns) == 1) return (struct microtile){0, rows, 0, columns};
    if (rows == 1) return (struct microtile){0, 1, index * 2 * STEP, 2 * STEP};
    return (struct microtile){index * 2 % rows, 2, index * 2 / rows * STEP, STEP};
}
