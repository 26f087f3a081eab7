/* Whether an output might spoil another array. In doubt, it might. */
#include <stdlib.h>

#include "runtime/layout.h"

/* The bytes that an array reaches around its address, less whole multiples of a period, if given.
 */
static struct extent within(const struct plan *plan, enum role role, ptrdiff_t period) {
    struct extent extent = {.high = size_of(plan, role)};
    for (const struct axis *axis = plan->axes; axis < plan->axes + plan->rank; axis++) {
        ptrdiff_t stride = axis->strides[role], span = (ptrdiff_t)(axis->size - 1) * stride;
        if (!period || stride % period) *(span < 0 ? &extent.low : &extent.high) += span;
    }
    return extent;
}

static bool lies_alike(const struct plan *plan, enum role a, enum role b) {
    for (size_t i = 0; i < plan->rank; i++)
        if (plan->axes[i].strides[a] != plan->axes[i].strides[b]) return false;
    return size_of(plan, a) == size_of(plan, b);
}

void armnorm_measure_extents(struct plan *plan) {
    EACH_ROLE(role, plan->present) {
        struct extent extent = within(plan, role, 0);
        EACH_ROLE(other, BIT(role) & VALUES & OUTPUTS ? plan->present & VALUES : 0)
            if (lies_alike(plan, role, other)) extent.in_place |= BIT(other);
        plan->extents[role] = extent;
    }
}

/* Whether two arrays keep to their own parts of a period that they share, as the queries and the
 * keys in one buffer do. */
static bool interleave(const struct plan *plan, char *const data[ROLES], enum role a, enum role b) {
    for (const struct axis *axis = plan->axes; axis < plan->axes + plan->rank; axis++) {
        ptrdiff_t period = labs(axis->strides[a]);
        if (!period) continue;
        struct extent first = within(plan, a, period), second = within(plan, b, period);
        ptrdiff_t apart = (ptrdiff_t)((uintptr_t)data[b] - (uintptr_t)data[a]);
        ptrdiff_t start = (apart + second.low - first.low) % period;
        if (start < 0) start += period;
        if (start >= first.high - first.low && start + second.high - second.low <= period)
            return true;
    }
    return false;
}

bool armnorm_overlaps(const struct plan *plan, char *const data[ROLES]) {
    EACH_ROLE(output, is_empty(plan) ? 0 : plan->may_overlap) {
        const struct extent *own = &plan->extents[output];
        uintptr_t low = (uintptr_t)data[output] + (uintptr_t)own->low;
        uintptr_t high = (uintptr_t)data[output] + (uintptr_t)own->high;
        EACH_ROLE(other, plan->present & ~BIT(output)) {
            uintptr_t start = (uintptr_t)data[other];
            if (low < start + (uintptr_t)plan->extents[other].high &&
                start + (uintptr_t)plan->extents[other].low < high &&
                !(own->in_place & BIT(other) && data[other] == data[output]) &&
                !interleave(plan, data, output, other))
                return true;
        }
    }
    return false;
}
