/* Tensors' shapes. They broadcast from their last axis, so axes are counted from there: `back` 0 is
 * the last. */
#pragma once

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { MAX_RANK = 32 };

struct shape {
    size_t rank;
    int64_t sizes[MAX_RANK + 1]; /* group norm splits an axis */
};

static inline int64_t size_at(const struct shape *shape, size_t back) {
    return back < shape->rank ? shape->sizes[shape->rank - 1 - back] : 1;
}

static inline size_t element_count(const struct shape *shape) {
    size_t count = 1;
    for (size_t axis = 0; axis < shape->rank; axis++) count *= (size_t)shape->sizes[axis];
    return count;
}

/* Whether `other` broadcasts to `shape`. With `may_grow`, `shape` is enlarged by NumPy's rule. */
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

/* Makes two axes of the channels: which group, and which channel in it. */
static inline void split_channels(struct shape *shape, size_t back, int64_t groups) {
    if (back >= shape->rank) return;
    int64_t *channels = &shape->sizes[shape->rank++ - 1 - back];
    memmove(channels + 1, channels, (back + 1) * sizeof *channels);
    if (*channels == 1) return;
    channels[0] = groups;
    channels[1] /= groups;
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
