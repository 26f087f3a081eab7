/* Tensors' shapes, which may have any number of axes. Shapes broadcast from their last axis, so
 * axes are counted from there: `back` 0 is the last. */
#pragma once

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>

struct shape {
    size_t rank;
    int64_t *sizes;
};

static inline int64_t size_at(const struct shape *shape, size_t back) {
    return back < shape->rank ? shape->sizes[shape->rank - 1 - back] : 1;
}

static inline void set_size_at(struct shape *shape, size_t back, int64_t size) {
    shape->sizes[shape->rank - 1 - back] = size;
}

static inline size_t element_count(const struct shape *shape) {
    size_t count = 1;
    for (size_t axis = 0; axis < shape->rank; axis++) count *= (size_t)shape->sizes[axis];
    return count;
}

static inline bool same_shape(const struct shape *a, const struct shape *b) {
    if (a->rank != b->rank) return false;
    for (size_t axis = 0; axis < a->rank; axis++)
        if (a->sizes[axis] != b->sizes[axis]) return false;
    return true;
}

/* `to` must have room for the sizes. */
static inline void copy_shape(struct shape *to, const struct shape *from) {
    to->rank = from->rank;
    for (size_t axis = 0; axis < from->rank; axis++) to->sizes[axis] = from->sizes[axis];
}

/* Whether `other` broadcasts to `shape`. With `may_grow`, `shape` is enlarged by NumPy's rule, and
 * must have room for the sizes of `other`. */
static inline bool broadcast(struct shape *shape, const struct shape *other, bool may_grow) {
    for (size_t back = 0; back < other->rank; back++) {
        int64_t a = size_at(shape, back), b = size_at(other, back);
        if (a != b && b != 1 && !(a == 1 && may_grow)) return false;
    }
    if (!may_grow) return true;
    size_t rank = shape->rank > other->rank ? shape->rank : other->rank;
    for (size_t back = 0; back < rank; back++) {
        int64_t size = size_at(shape, back);
        shape->sizes[rank - 1 - back] = size == 1 ? size_at(other, back) : size;
    }
    shape->rank = rank;
    return true;
}

struct text {
    char letters[128];
};

static inline struct text written(const struct shape *shape) {
    struct text text = {""};
    for (size_t i = 0, used = 0; i < shape->rank && used < sizeof text.letters; i++)
        used += (size_t)snprintf(text.letters + used, sizeof text.letters - used, "%s%" PRId64,
                                 i ? ", " : "", shape->sizes[i]);
    return text;
}
