/* What the folders of arch/ define, and backends.c puts together. */
#pragma once

#include "kernel/matrix.h"

extern const struct kernels armnorm_scalar_f32, armnorm_scalar_f64, armnorm_neon_f32,
    armnorm_neon_f64, armnorm_avx2_f32, armnorm_avx2_f64;

/* These are no part of the interface. They are visible so that a profiler or a test can find them
 * in a stripped library. */
#pragma GCC visibility push(default)
matrix_kernel armnorm_matrix_norm_row_neon, armnorm_rms_norm_row_neon;
matrix_kernel armnorm_matrix_norm_row_scalar, armnorm_rms_norm_row_scalar;
#pragma GCC visibility pop

/* A bit for float16 if this AArch64 core has FEAT_FHM, and one for bfloat16 if FEAT_BF16 too. */
extern unsigned armnorm_fhm_bf16_types;

const char *armnorm_why_no_neon(void); /* a clause to follow "because"; NULL if NEON can run */
