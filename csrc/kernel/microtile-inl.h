/* What a sum or apply microkernel has in registers at one time, and how that gets there.
 *
 * With HAS_BY_LANE, ROWS_TOGETHER rows share each load of the weights, and one register holds a
 * statistic of them all. Such a backend supplies its own versions of the definitions below. */
#pragma once

#ifndef HAS_BY_LANE
enum {
    ROWS_TOGETHER = 1,
    PREFETCHED_BYTES = 4096,     /* in a batch, if the job is beyond the cache */
    WIDENS_FLOAT16_ONCE = false, /* whether widening it twice costs more than keeping it as reals */
    POST_INDEXES = false, /* whether a load of a step moves its pointer, and takes no offset */
};
#define times_lane(v, lanes, lane) ((v) * (lanes)[lane])
#define minus_lane(v, multiplier, lanes, lane) ((v) - (multiplier) * (lanes)[lane])
#define copy_register(v) (v)
#define fill_uncounted(v, counted, fill) choose(counted, v, fill)

/* Reduces v[i] to lane i of v[0]. With HAS_BY_LANE there may be eight, which fill v[1] too, and
 * CENTRE picks each one's first lane. */
INLINE void across_lanes(enum statistic how, size_t count, vec v[]) {
    assert(how != CENTRE && count <= (how == ABSMAX ? 1 : 2));
    vec first = v[0];
    if (how != ABSMAX) v[0] = (vec){sum_lanes(first), count > 1 ? sum_lanes(v[1]) : 0};
    if (how == ABSMAX)
        UNROLL(lane, LANES) v[0] = max_magnitude(v[0], splat(first[lane]));
}
#endif

/* A microkernel is one loop over a tile, which takes up to `together` rows at once.
 * variants-inl.h compiles it with constant arguments. */
#define MICROKERNEL(name)                                                                   \
    INLINE void name(unsigned flags, enum dtype x_type, enum dtype y_type, size_t together, \
                     const struct tile *tile, struct statistics statistics)

/* A microtile is `steps` steps, spread over `mr` rows: step s belongs to row (top + s) % mr. Its
 * vectors are numbered step by step. In columns it has one step of each of `mr` lines.
 * Every field is a constant wherever one is used, so that the loops over it unroll. */
struct microtile {
    size_t mr, steps, width;
    bool in_columns;
    size_t top;
};

INLINE struct microtile in_rows(size_t mr, size_t steps, size_t width) {
    return (struct microtile){mr, steps, width, false, 0};
}

INLINE struct microtile in_columns(size_t lines, size_t width) {
    return (struct microtile){lines, lines, width, true, 0};
}

enum { MICROTILE_VECTORS = 2 * STEP_VECTORS }; /* what fits in registers beside the rest */

INLINE size_t per_step(struct microtile mt) { return divide_up(mt.width, LANES); }
INLINE size_t row_of(struct microtile mt, size_t i) { return (mt.top + i / per_step(mt)) % mt.mr; }

#define EACH_OF_MICROTILE(i) UNROLL(i, mt.steps * per_step(mt))
#define EACH_STEP(i) UNROLLED for (size_t i = 0; i < mt.steps * per_step(mt); i += per_step(mt))

/* A loop's iteration may be too large for the registers. It then goes in two halves. */
INLINE size_t halves_of(struct microtile mt) {
    return divide_up(mt.steps * per_step(mt), MICROTILE_VECTORS);
}

INLINE struct microtile half_of(struct microtile mt, size_t half) {
    mt.steps /= halves_of(mt);
    mt.top = half * mt.steps;
    return mt;
}

/* ---- Its place in an array ---- */

struct cursor {
    char *next; /* the row after those in hand */
    ptrdiff_t stride;
    char *at[ROWS_TOGETHER];
};

INLINE struct cursor cursor_at(const struct array *array, size_t row, size_t offset) {
    return (struct cursor){row_at(array, row) + offset, array->stride, {0}};
}

INLINE void next_rows(struct cursor *cursor, size_t mr) {
    UNROLL(r, mr) {
        cursor->at[r] = cursor->next, cursor->next += cursor->stride;
        OPAQUE(cursor->next);
    }
}

/* Even a move by 0 columns keeps gcc from indexing all rows from one of them. */
INLINE void move_along(struct cursor *cursor, enum dtype type, size_t mr, ptrdiff_t columns) {
    UNROLL(r, mr) {
        cursor->at[r] += columns * (ptrdiff_t)element_size(type);
        OPAQUE(cursor->at[r]);
    }
}

/* A row's next step is further along it, and in columns it is in the next line. */
INLINE char **step_in(struct cursor *cursor, struct microtile mt, size_t row) {
    return mt.in_columns ? &cursor->next : &cursor->at[row];
}

INLINE ptrdiff_t step_size(enum dtype type, const struct cursor *cursor, struct microtile mt) {
    return mt.in_columns ? cursor->stride : (ptrdiff_t)(mt.width * element_size(type));
}

/* OPAQUE stops clang from merging the moves, so that each load stays post-indexed. */
INLINE void load_next(enum dtype type, struct cursor *from, struct microtile mt, size_t row,
                      bool moves, vec v[]) {
    char **at = step_in(from, mt, row);
    if (LOADS_INTEGERS(type))
        load_wide_integers(type, *at, mt.width, v);
    else
        load_packed(type, *at, mt.width, v);
    if (moves) *at += step_size(type, from, mt);
    if (POST_INDEXES) OPAQUE(*at);
}

INLINE void load_microtile(enum dtype type, struct cursor *from, struct microtile mt, vec v[]) {
    EACH_STEP(i) load_next(type, from, mt, row_of(mt, i), true, v + i);
}

/* Prefetches the cursor's step, `rows` rows further on. */
INLINE void prefetch_step(enum dtype type, const struct cursor *cursor, size_t mr, size_t rows) {
    UNROLL(r, mr)
        for (size_t at = 0; at < STEP * element_size(type); at += CACHE_LINE)
            PREFETCH(cursor->at[r], rows * (size_t)cursor->stride + at);
}

INLINE void unpack_microtile(enum dtype type, struct microtile mt, vec v[]) {
    if (mt.width == STEP) unpack(type, mt.steps * STEP_VECTORS, v);
    (void)v;
}

INLINE void store_microtile(enum dtype type, struct cursor *to, struct microtile mt, vec v[]) {
    if (mt.width == STEP) pack(type, mt.steps * STEP_VECTORS, v);
    EACH_STEP(i) {
        char **at = step_in(to, mt, row_of(mt, i));
        store_packed(type, *at, mt.width, v + i);
        *at += step_size(type, to, mt);
        OPAQUE(*at);
    }
}

/* ---- Its statistics: in rows one vector of each, a lane to a row, and in columns a step ---- */

struct terms {
    step of[RSTD + 1];
    vec ones;
};

INLINE void load_terms(unsigned flags, struct microtile mt, struct statistics s, struct terms *by) {
    size_t width = mt.in_columns ? mt.width : mt.mr > 1 ? LANES : 1;
    EACH_TERM(which)
        EACH_VECTOR(k) /* one by one, to leave the fours of registers free */
            load(REAL, statistic(s, which), k * LANES, smaller(width, LANES), by->of[which] + k);
}

INLINE void subtract(struct microtile mt, const struct terms *by, enum statistic which, vec v[]) {
    const vec *term = by->of[which];
    EACH_OF_MICROTILE(i)
        v[i] = mt.in_columns || mt.mr == 1 ? v[i] - term[mt.in_columns ? i % per_step(mt) : 0]
                                           : minus_lane(v[i], by->ones, term[0], row_of(mt, i));
}

INLINE void multiply(struct microtile mt, const struct terms *by, enum statistic which, vec v[]) {
    const vec *term = by->of[which];
    EACH_OF_MICROTILE(i)
        v[i] = mt.in_columns ? v[i] * term[i % per_step(mt)]
                             : times_lane(v[i], term[0], row_of(mt, i));
}

INLINE void deviate(unsigned flags, struct microtile mt, const struct terms *by, vec x[]) {
    if (flags & PRESCALED) multiply(mt, by, PRESCALE, x);
    if (flags & CENTRED) subtract(mt, by, CENTRE, x);
}

/* ---- Computing on packed elements ----
 *
 * A backend with HAS_PACKED_ARITHMETIC defines these four, before it includes the microkernels.
 * Three are short cuts, which return whether they have done their step. They change no bit. */
#ifndef HAS_PACKED_ARITHMETIC
#define sum_packed(flags, type, mt, first, packed, sums) false
#define order_packed_sums(type, sums) (void)0 /* puts sum_packed's lanes in the usual order */
#define unpack_and_centre(flags, type, mt, terms, z) false
#define add_packed(type, column, width, x, residual, total) false
#endif
