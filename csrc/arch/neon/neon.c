/* The general kernels on AArch64, in float: all that matrix_norm_row.c and rms_norm_row.c leave.
 * kernel/rows-inl.h and kernel/columns-inl.h are the algorithms. What is written here, for ARMv8.0:
 *
 *     sum.h, apply.h     the two microkernels for rows, for any type and flags
 *     short_rows.h       rows of 4 to 16, which stay in registers
 *     microtile.h        what those have in registers at one time
 *     steps.h            16 elements of any type, between memory and registers
 *     neon_newer.c       some variants again, for cores with newer 16-bit instructions
 */
#ifdef __aarch64__
#include <stdatomic.h>

#include "arch/neon/apply.h"
#include "arch/neon/short_rows.h"
#include "arch/neon/sum.h"

variant *armnorm_find_newer_variant(unsigned flags, enum dtype x_type, enum dtype y_type);
#define find_newer_variant armnorm_find_newer_variant
#define HAS_NEWER(type) \
    (atomic_load_explicit(&armnorm_newer_types, memory_order_relaxed) >> (type) & 1)

#define KERNELS armnorm_neon_f32
#include "kernel/kernels-inl.h"
#endif
