/* What a plan's axes say of an array: how it lies, and whether a kernel can take it so. */
#pragma once

#include "runtime/plan.h"

/* Whether an array has the same stride between all its elements over axes `from` to `to`. */
static inline bool is_run(const struct plan *plan, enum role role, size_t from, size_t to,
                          ptrdiff_t step) {
    for (size_t a = to; a-- > from; step *= (ptrdiff_t)plan->axes[a].size)
        if (plan->axes[a].size > 1 && plan->axes[a].strides[role] != step) return false;
    return true;
}

/* Whether any of a set of arrays changes along axes `from` to `to`. */
static inline bool varies(const struct plan *plan, unsigned set, size_t from, size_t to) {
    for (size_t a = from; a < to; a++)
        EACH_ROLE(role, set & plan->present)
            if (plan->axes[a].strides[role]) return true;
    return false;
}

static inline size_t count_over(const struct plan *plan, size_t from, size_t to) {
    size_t count = 1;
    for (size_t a = from; a < to; a++) count *= plan->axes[a].size;
    return count;
}

static inline ptrdiff_t size_of(const struct plan *plan, enum role role) {
    return (ptrdiff_t)type_size(plan->types[role]);
}

static inline ptrdiff_t row_stride(const struct plan *plan, enum role role) {
    return plan->axes[plan->rows_axis].strides[role];
}

static inline void move_along_axis(const struct plan *plan, size_t axis, size_t index,
                                   char **data) {
    EACH_ROLE(role, plan->present) data[role] += (ptrdiff_t)index * plan->axes[axis].strides[role];
}

/* Whether its values over axes `from` to `to` are adjacent, and perhaps the next row's after them.
 */
static inline bool is_packed(const struct plan *plan, enum role role, size_t from, size_t to,
                             bool rows_too) {
    ptrdiff_t size = size_of(plan, role);
    if (!is_run(plan, role, from, to, size)) return false;
    return !rows_too || plan->axes[plan->rows_axis].size == 1 ||
           row_stride(plan, role) == size * (ptrdiff_t)count_over(plan, from, to);
}

/* Whether it is evenly spaced lines of adjacent lanes. */
static inline bool lies_in_columns(const struct plan *plan, enum role role) {
    ptrdiff_t step = plan->axes[plan->group_axis - 1].strides[role];
    return is_packed(plan, role, plan->group_axis, plan->rank, true) &&
           is_run(plan, role, plan->rows_axis + 1, plan->group_axis, step);
}

/* The float type in which a kernel is given an input that must be staged. */
static inline enum dtype staged_type(const struct plan *plan, enum role role) {
    return plan->in_double && !is_float(plan->types[role]) ? FLOAT64 : read_as(plan->types[role]);
}

/* Whether y has room for a staged x. It has none if it may be another input. */
static inline bool x_fits_in_y(const struct plan *plan) {
    return !(plan->present & (BIT(RESIDUAL) | BIT(GATE))) &&
           (int)staged_type(plan, X) == unswapped(plan->types[Y]);
}

/* Whether a kernel can take an array's type, byte order and values as they are. */
static inline bool is_native(const struct plan *plan, enum role role) {
    int type = plan->types[role];
    if (role == WEIGHT && plan->weight_offset != 0) return false;
    bool may_be_integer =
        role == Y || (role == X && !(plan->present & BIT(RESIDUAL)) && !plan->gates_first);
    return type == (may_be_integer ? unswapped(type) : (int)read_as(type));
}

static inline bool is_ready_in_columns(const struct plan *plan, enum role role) {
    return is_native(plan, role) && lies_in_columns(plan, role);
}

/* In columns: whether any of a set of arrays changes from line to line, or along a line. */
static inline bool varies_by_line(const struct plan *plan, unsigned set) {
    return varies(plan, set, plan->rows_axis + 1, plan->group_axis);
}

static inline bool varies_by_lane(const struct plan *plan, unsigned set) {
    return varies(plan, set, plan->rows_axis, plan->rows_axis + 1) ||
           varies(plan, set, plan->group_axis, plan->rank);
}
