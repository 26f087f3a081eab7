/* Some variants again, where instructions beyond ARMv8.0 gain enough to be worth their space. They
 * give the same bits. Nothing here runs unless runtime/cpu.c has found those instructions:
 *
 *     FEAT_FHM, for float16      Neoverse V1 and Apple M1 onwards
 *     FEAT_BF16, for bfloat16    Neoverse V1 and Apple M2 onwards
 */
#ifdef __aarch64__
#ifdef __clang__ /* an attribute, so that no file needs compiler flags of its own */
#define TARGET __attribute__((target("fullfp16,fp16fml,bf16")))
#else
#define TARGET __attribute__((target("arch=armv8.2-a+fp16+fp16fml+bf16")))
#endif
#define HAS_NEWER_INSTRUCTIONS

#include "arch/neon/apply.h"
#include "arch/neon/sum.h"

/* The first sums and the additions take either type packed. float16 is widened as it is centred,
 * and one instruction rounds to bfloat16. */
#define WANTS(flags, x, y)                                                                    \
    (((y) == FLOAT16 || (y) == BFLOAT16) &&                                                   \
     ((flags) == MOMENTS || (flags) == TAKES_SQUARES ||                                       \
      ((flags) & ~ALIKE) == (ELEMENTWISE | ADDS) || ((y) == BFLOAT16 && (flags) & APPLIES) || \
      ((x) == FLOAT16 && ((flags) & ~(CENTRED | WEIGHTED)) == APPLIES) ||                     \
      ((x) == FLOAT16 && (flags) == (APPLIES | CENTRED | AFFINE))))
#include "kernel/arithmetic-inl.h"
#include "kernel/activation-inl.h"
#include "kernel/row_microkernels-inl.h"
#include "kernel/column_microkernels-inl.h"
#include "kernel/elementwise-inl.h"
#include "kernel/variants-inl.h"

TARGET variant *armnorm_find_newer_variant(unsigned flags, enum dtype x_type, enum dtype y_type) {
    return find_variant(flags, x_type, y_type);
}
#endif
