/* Which variants of the microkernels are compiled with constant flags and types, and the way to
 * one. All the others share one unspecialised copy of each microkernel.
 *
 * A backend may first define WANTS(flags, x, y), to have fewer. One with some variants for an
 * extension of its instruction set defines HAS_EXTENSION(type) and find_extension_variant. */
#pragma once

#ifndef WANTS
#define WANTS(flags, x, y) true
#endif

/* For which of the pairs of types below a variant is wanted. Sums have x's type for both.
 * A LEAN backend goes without the EXTRA ones. */
#define ONE_TYPE(x, y) ((x) == (y))
#define ANY_Y(x, y) ((x) == (y) || (x) == REAL)
#define EXTRA_ONE_TYPE(x, y) (ONE_TYPE(x, y) && !LEAN)
#define EXTRA_ANY_Y(x, y) (ANY_Y(x, y) && !LEAN)
#define WIDENED(x, y) (ONE_TYPE(x, y) && (x) == FLOAT16 && WIDENS_FLOAT16_ONCE)
#define OR_TO_FLOAT32(x, y) (ONE_TYPE(x, y) || ((x) == FLOAT64 && (y) == FLOAT32))
#define TWO_TYPES(x, y) ((x) != (y))
#define REALS(x, y) ((x) == REAL && (y) == REAL)
#define EXTRA_REALS(x, y) (REALS(x, y) && !LEAN)

/* Every variant that fits a row gives it the same bits. */
// clang-format off
#define VARIANTS(V)                                                                                    \
    V(sum_rows,      moments,      MOMENTS,                                            ONE_TYPE)       \
    V(sum_rows,      squares,      TAKES_SQUARES,                                      ONE_TYPE)       \
    V(sum_rows,      magnitudes,   TAKES_SUM | ABSOLUTE,                               ONE_TYPE)       \
    V(sum_rows,      absmax,       TAKES_ABSMAX,                                       ONE_TYPE)       \
    V(sum_rows,      centred,      MOMENTS | CENTRED,                                  ONE_TYPE)       \
    V(sum_rows,      add_moments,  MOMENTS | ADDS,                                     ONE_TYPE)       \
    V(sum_rows,      add_squares,  TAKES_SQUARES | ADDS,                               ONE_TYPE)       \
    V(sum_rows,      wide_moments, MOMENTS | WIDENS,                                   WIDENED)        \
    V(sum_rows,      wide_squares, TAKES_SQUARES | WIDENS,                             WIDENED)        \
    V(sum_rows,      wide_sizes,   TAKES_SUM | ABSOLUTE | WIDENS,                      WIDENED)        \
    V(sum_rows,      wide_absmax,  TAKES_ABSMAX | WIDENS,                              WIDENED)        \
    V(apply_rows,    layer,        APPLIES | CENTRED | AFFINE,                         ANY_Y)          \
    V(apply_rows,    weighted,     APPLIES | WEIGHTED,                                 ANY_Y)          \
    V(apply_rows,    bare,         APPLIES,                                            ANY_Y)          \
    V(apply_rows,    centred,      APPLIES | CENTRED,                                  ANY_Y)          \
    V(apply_rows,    channel,      APPLIES | UNIFORM | CENTRED | AFFINE,               ANY_Y)          \
    V(apply_rows,    no_bias,      APPLIES | CENTRED | WEIGHTED,                       EXTRA_ANY_Y)    \
    V(apply_rows,    affine,       APPLIES | AFFINE,                                   EXTRA_ANY_Y)    \
    V(apply_rows,    scale,        APPLIES | UNIFORM | WEIGHTED,                       EXTRA_ANY_Y)    \
    V(apply_rows,    no_weight,    APPLIES | CENTRED | BIASED,                         EXTRA_ONE_TYPE) \
    V(apply_rows,    far,          APPLIES | SPLIT_MEAN | AFFINE,                      EXTRA_ONE_TYPE) \
    V(apply_rows,    far_channel,  APPLIES | UNIFORM | SPLIT_MEAN | AFFINE,            EXTRA_ONE_TYPE) \
    V(apply_rows,    layer_relu,   APPLIES | CENTRED | AFFINE | RECTIFIED,             EXTRA_REALS)    \
    V(apply_rows,    channel_relu, APPLIES | UNIFORM | CENTRED | AFFINE | RECTIFIED,   EXTRA_REALS)    \
    V(sum_columns,   moments,      IN_COLUMNS | MOMENTS,                               ONE_TYPE)       \
    V(sum_columns,   squares,      IN_COLUMNS | TAKES_SQUARES,                         ONE_TYPE)       \
    V(sum_columns,   centred,      IN_COLUMNS | MOMENTS | CENTRED,                     ONE_TYPE)       \
    V(sum_columns,   magnitudes,   IN_COLUMNS | TAKES_SUM | ABSOLUTE,                  EXTRA_ONE_TYPE) \
    V(sum_columns,   absmax,       IN_COLUMNS | TAKES_ABSMAX,                          EXTRA_ONE_TYPE) \
    V(apply_columns, bare,         APPLIES_IN_COLUMNS,                                 OR_TO_FLOAT32)  \
    V(apply_columns, centred,      APPLIES_IN_COLUMNS | CENTRED,                       OR_TO_FLOAT32)  \
    V(apply_columns, by_lane,      APPLIES_IN_COLUMNS | CENTRED | AFFINE,              ONE_TYPE)       \
    V(apply_columns, by_line,      APPLIES_IN_COLUMNS | UNIFORM | CENTRED | AFFINE,    ONE_TYPE)       \
    V(apply_columns, far_by_lane,  APPLIES_IN_COLUMNS | SPLIT_MEAN | AFFINE,           EXTRA_ONE_TYPE) \
    V(apply_columns, far_by_line,  APPLIES_IN_COLUMNS | UNIFORM | SPLIT_MEAN | AFFINE, OR_TO_FLOAT32)  \
    V(sum_rows,      masked,       MASKED_FIRST,                                       EXTRA_REALS)    \
    V(sum_rows,      masked_2,     MASKED_AGAIN,                                       EXTRA_REALS)    \
    V(sum_rows,      by_bytes,     BY_BYTES | MASKED_FIRST,                            EXTRA_REALS)    \
    V(sum_rows,      by_bytes_2,   BY_BYTES | MASKED_AGAIN,                            EXTRA_REALS)    \
    V(sum_rows,      by_nan,       BY_NAN | MASKED_FIRST,                              EXTRA_REALS)    \
    V(sum_rows,      by_nan_2,     BY_NAN | MASKED_AGAIN,                              EXTRA_REALS)    \
    V(sum_columns,   masked,       IN_COLUMNS | MASKED_FIRST,                          EXTRA_REALS)    \
    V(sum_columns,   masked_2,     IN_COLUMNS | MASKED_AGAIN,                          EXTRA_REALS)    \
    V(sum_columns,   by_bytes,     IN_COLUMNS | BY_BYTES | MASKED_FIRST,               EXTRA_REALS)    \
    V(sum_columns,   by_bytes_2,   IN_COLUMNS | BY_BYTES | MASKED_AGAIN,               EXTRA_REALS)    \
    V(sum_columns,   by_nan,       IN_COLUMNS | BY_NAN | MASKED_FIRST,                 EXTRA_REALS)    \
    V(sum_columns,   by_nan_2,     IN_COLUMNS | BY_NAN | MASKED_AGAIN,                 EXTRA_REALS)    \
    V(apply_rows,    masked,       APPLIES | MASKED | CENTRED,                         EXTRA_REALS)    \
    V(apply_rows,    by_bytes,     APPLIES | MASKED | BY_BYTES | CENTRED,              EXTRA_REALS)    \
    V(apply_rows,    far_masked,   APPLIES | MASKED | SPLIT_MEAN,                      EXTRA_REALS)    \
    V(apply_columns, masked,       APPLIES_IN_COLUMNS | MASKED | CENTRED,              EXTRA_REALS)    \
    V(apply_columns, by_bytes,     APPLIES_IN_COLUMNS | MASKED | BY_BYTES | CENTRED,   EXTRA_REALS)    \
    V(apply_columns, far_masked,   APPLIES_IN_COLUMNS | MASKED | SPLIT_MEAN,           EXTRA_REALS)    \
    V(map_elements,  convert,      ELEMENTWISE,                                        TWO_TYPES)      \
    V(map_elements,  add,          ELEMENTWISE | ADDS | SAME_TYPE,                     ONE_TYPE)       \
    V(map_elements,  relu,         ELEMENTWISE | ACTIVATION * ARMNORM_RELU,            REALS)          \
    V(map_elements,  silu,         ELEMENTWISE | ACTIVATION * ARMNORM_SILU,            EXTRA_REALS)    \
    V(map_elements,  gelu,         ELEMENTWISE | ACTIVATION * ARMNORM_GELU,            EXTRA_REALS)    \
    V(map_elements,  gelu_tanh,    ELEMENTWISE | ACTIVATION * ARMNORM_GELU_TANH,       EXTRA_REALS)

#ifdef REAL_IS_DOUBLE
#define PAIRS(P, ...) P(REAL, REAL, __VA_ARGS__) P(REAL, FLOAT32, __VA_ARGS__) P(FLOAT32, REAL, __VA_ARGS__) \
    P(INT32, FLOAT32, __VA_ARGS__) P(INT64, FLOAT32, __VA_ARGS__)
#else
#define PAIRS(P, ...)                                                                       \
    P(REAL, REAL, __VA_ARGS__)    P(FLOAT16, FLOAT16, __VA_ARGS__) P(BFLOAT16, BFLOAT16, __VA_ARGS__) \
    P(REAL, FLOAT16, __VA_ARGS__) P(FLOAT16, REAL, __VA_ARGS__)    P(REAL, INT8, __VA_ARGS__)         \
    P(REAL, BFLOAT16, __VA_ARGS__) P(BFLOAT16, REAL, __VA_ARGS__)  P(REAL, UINT8, __VA_ARGS__)
#endif
// clang-format on

/* From wide integers to floats, the usual norms without parameters have variants. */
#define SUITS_INTEGERS(flags) \
    (((flags) & ~CENTRED) == MOMENTS || (flags) == TAKES_SQUARES || ((flags) & ~CENTRED) == APPLIES)

#define IS_WANTED(x, y, flags, types)            \
    (LOADS_INTEGERS(x)                           \
         ? SUITS_INTEGERS((flags) & ~IN_COLUMNS) \
         : IS_SPECIALISED(x) && IS_SPECIALISED(y) && types(x, y) && WANTS(flags, x, y))

/* A mask takes as many registers as x does. In columns the statistics take the rest. */
INLINE size_t steps_together(unsigned flags) {
    if (!(flags & MASKED)) return ROWS_TOGETHER;
    return flags & (BY_BYTES | BY_NAN) && !(flags & IN_COLUMNS) ? smaller(ROWS_TOGETHER, 2) : 1;
}

/* A function to each, since a compiler's time grows faster than a function's size. Its name is the
 * microkernel's, the variant's and the two types', as in apply_rows_layer_REAL_FLOAT16. */
#define DEFINE_FOR_PAIR(x, y, microkernel, name, flags, types)                     \
    NOINLINE void microkernel##_##name##_##x##_##y(const struct tile *tile,        \
                                                   struct statistics statistics) { \
        if (IS_WANTED(x, y, flags, types))                                         \
            microkernel(flags, x, y, steps_together(flags), tile, statistics);     \
    }
#define DEFINE_VARIANT(...) PAIRS(DEFINE_FOR_PAIR, __VA_ARGS__)
VARIANTS(DEFINE_VARIANT)

#define PAIR_NAME(x, y, ...) x##_TO_##y,
#define PAIR_NUMBER(x, y, ...) [x][y] = x##_TO_##y,
#define ENTRY(x, y, microkernel, name, flags, types) \
    IS_WANTED(x, y, flags, types) ? microkernel##_##name##_##x##_##y : NULL,
#define CASE(microkernel, name, flags, types)                                                    \
    case flags: {                                                                                \
        static variant *const by_pair[] = {NULL, PAIRS(ENTRY, microkernel, name, flags, types)}; \
        return by_pair[pair];                                                                    \
    }

typedef void variant(const struct tile *, struct statistics);

/* NULL if there is none. */
NOINLINE variant *find_variant(unsigned flags, enum dtype x_type, enum dtype y_type) {
    enum { OTHER_PAIR, PAIRS(PAIR_NAME, ) };
    static const unsigned char pairs[BOOL + 1][UINT8 + 1] = {PAIRS(PAIR_NUMBER, )};
    size_t pair = pairs[x_type][y_type];
    switch (flags) { VARIANTS(CASE) }
    return NULL;
}

/* ---- Running one ---- */

/* The unspecialised copies test their flags and types as they go. */
#define UNSPECIALISED(microkernel)                                                        \
    NOINLINE void unspecialised_##microkernel(unsigned flags, enum dtype x_type,          \
                                              enum dtype y_type, const struct tile *tile, \
                                              struct statistics s) {                      \
        if (is_integer(x_type)) __builtin_unreachable(); /* those come converted */       \
        microkernel(flags, x_type, y_type, 1, tile, s);                                   \
    }
UNSPECIALISED(sum_rows)
UNSPECIALISED(apply_rows)
UNSPECIALISED(sum_columns)
UNSPECIALISED(apply_columns)
UNSPECIALISED(map_elements)

#ifdef HAS_EXTENSION
variant *find_extension_variant(unsigned flags, enum dtype x_type, enum dtype y_type);
#else
#define HAS_EXTENSION(type) false
#define find_extension_variant find_variant
#endif

NOINLINE void run_without_variant(unsigned flags, enum dtype x_type, enum dtype y_type,
                                  const struct tile *tile, struct statistics statistics) {
    flags &= ~(BY_BYTES | BY_NAN);
    variant *for_any_mask = flags & MASKED ? find_variant(flags, x_type, y_type) : NULL;
    if (for_any_mask) return for_any_mask(tile, statistics);
    (flags & ELEMENTWISE ? unspecialised_map_elements
     : flags & IN_COLUMNS
         ? (flags & APPLIES ? unspecialised_apply_columns : unspecialised_sum_columns)
     : flags & APPLIES ? unspecialised_apply_rows
                       : unspecialised_sum_rows)(flags, x_type, y_type, tile, statistics);
}

INLINE void dispatch(unsigned flags, enum dtype x_type, enum dtype y_type, const struct tile *tile,
                     struct statistics statistics) {
    enum dtype narrower = x_type == REAL ? y_type : x_type;
    variant *found = NULL;
    if (narrower != REAL && HAS_EXTENSION(narrower))
        found = find_extension_variant(flags, x_type, y_type);
    if (found || (found = find_variant(flags, x_type, y_type))) return found(tile, statistics);
    run_without_variant(flags, x_type, y_type, tile, statistics);
}

INLINE void run_sums(unsigned flags, const struct tile *tile, struct statistics statistics) {
    dispatch(flags, tile->x.type, tile->x.type, tile, statistics);
}

INLINE void run_apply(unsigned flags, const struct tile *tile, struct statistics statistics) {
    dispatch(flags, tile->x.type, tile->y.type, tile, statistics);
}

/* total = x + residual */
NOINLINE void run_add(const struct tile *tile) {
    unsigned flags = ELEMENTWISE | ADDS | (tile->residual.type == tile->total.type ? SAME_TYPE : 0);
    dispatch(flags, tile->x.type, tile->total.type, tile, (struct statistics){0});
}

/* From x to y. */
INLINE void run_elementwise(unsigned flags, const struct tile *tile) {
    if (is_integer(tile->x.type)) return convert_integers(tile);
    if (REAL == FLOAT32 && tile->x.type == FLOAT64) return narrow_elements(tile);
    dispatch(flags, tile->x.type, tile->y.type, tile, (struct statistics){0});
}

/* The same, through the tile's epilogue. */
NOINLINE void run_map(const struct tile *tile) {
    if (tile->gate.data) return run_gate(tile);
    unsigned flags = ELEMENTWISE | ACTIVATION * tile->activation;
    if (tile->via_float32) flags |= VIA_FLOAT32;
    run_elementwise(flags, tile);
}
