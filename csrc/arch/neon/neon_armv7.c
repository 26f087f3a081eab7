/* The 32-bit ARM backend in float. With half as many registers as neon.c counts on, it takes one
 * row at a time. Only this file is compiled for NEON, which some 32-bit cores lack. */
#ifdef __arm__

/* Where the command line leaves NEON out, an attribute brings it in. That takes a floating-point
 * unit with doubles, and gcc or clang 19, whose <arm_neon.h> was the first to allow it. */
#if defined(__ARM_NEON)
#define TARGET
#elif __ARM_FP & 8 && !defined(__clang__)
#define TARGET __attribute__((target("fpu=neon")))
#elif __ARM_FP & 8 && __clang_major__ >= 19 /* it crashes unless all that NEON implies is named */
#define TARGET __attribute__((target("neon,d32,vfp3,vfp3sp,vfp3d16,vfp3d16sp")))
#endif

#ifdef TARGET
#include "arch/neon/primitives.h"

#define KERNELS armnorm_flushing_neon_f32
#include "kernel/kernels-inl.h"

#include "arch/neon/subnormals.h"

const struct kernels armnorm_neon_f32 = {rows_with_subnormals, columns_with_subnormals, run_add,
                                         map_with_subnormals, sizeof(struct strip)};
#else
#include "kernel/tile.h"

const struct kernels armnorm_neon_f32 = {0}; /* arch/backends.c passes over an empty table */
#endif

#endif
