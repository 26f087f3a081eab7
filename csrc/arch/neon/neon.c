/* The general kernels on AArch64, in float: all that matrix_norm_row.c and rms_norm_row.c leave. */
#ifdef __aarch64__
#include "arch/neon/by_lane.h"

#include "arch/backends.h"

#define HAS_EXTENSION(type) (armnorm_fhm_bf16_types >> (type) & 1)
#define find_extension_variant armnorm_find_fhm_bf16_variant

#define KERNELS armnorm_neon_f32
#include "kernel/kernels-inl.h"
#endif
