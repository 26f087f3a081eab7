/* Some variants again, with two extensions that compute on packed 16-bit elements. They give the
 * same bits. Nothing here runs unless arch/backends.c has found the extension:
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
#define HAS_FHM_BF16
#define HAS_PACKED_ARITHMETIC

#include "arch/neon/by_lane.h"
#include "kernel/microtile-inl.h"

/* The variants that gain enough to be worth their space. */
#define WANTS(flags, x, y)                                                                        \
    (((y) == FLOAT16 || (y) == BFLOAT16) &&                                                       \
     ((flags) == MOMENTS || (flags) == TAKES_SQUARES ||                                           \
      ((flags) & ~SAME_TYPE) == (ELEMENTWISE | ADDS) || ((y) == BFLOAT16 && (flags) & APPLIES) || \
      ((x) == FLOAT16 && ((flags) & ~(CENTRED | WEIGHTED)) == APPLIES) ||                         \
      ((x) == FLOAT16 && (flags) == (APPLIES | CENTRED | AFFINE))))

/* sum + a * b in float, over half of their elements: float16's low or high ones, and bfloat16's
 * even or odd ones. The product is exact. */
INLINE vec multiply_add_half(enum dtype type, size_t half, vec a, vec b, vec sum) {
#define WIDENING(instruction, shape) \
    __asm__ volatile(instruction " %0.4s, %1." shape ", %2." shape : "+w"(sum) : "w"(a), "w"(b))
    if (type == FLOAT16 && half == 0) WIDENING("fmlal", "4h");
    if (type == FLOAT16 && half == 1) WIDENING("fmlal2", "4h");
    if (type == BFLOAT16 && half == 0) WIDENING("bfmlalb", "8h");
    if (type == BFLOAT16 && half == 1) WIDENING("bfmlalt", "8h");
    return sum;
}

INLINE vec packed_ones(enum dtype type) {
    return (vec)vdupq_n_u16(type == FLOAT16 ? 0x3c00 : 0x3f80);
}

INLINE bool sum_packed(unsigned flags, enum dtype type, struct microtile mt, bool first,
                       const vec packed[], step sums[][ROWS_TOGETHER]) {
    if (mt.width != STEP) return false;
    EACH_OF_MICROTILE(i)
        EACH_SUM(sum) {
            vec pair = packed[i / 2 * 2], *own = &sums[sum][row_of(mt, i)][i % STEP_VECTORS];
            *own = multiply_add_half(type, i % 2, pair, sum == SUM ? packed_ones(type) : pair,
                                     first ? splat(-0.0f) : *own);
        }
    return true;
}

/* Puts the sums of bfloat16's even and odd columns back in their order. */
INLINE void order_packed_sums(enum dtype type, step v) {
    if (type != BFLOAT16) return;
    UNROLL(k, 2) {
        float32x4x2_t zipped = vzipq_f32(v[2 * k], v[2 * k + 1]);
        v[2 * k] = zipped.val[0], v[2 * k + 1] = zipped.val[1];
    }
}

/* Only some of a Neoverse's pipes convert, but all of them add a float16 to a float. */
INLINE bool unpack_and_centre(unsigned flags, enum dtype type, struct microtile mt,
                              const struct terms *by, vec z[]) {
    if (type != FLOAT16 || mt.width != STEP) return false;
    UNROLL(pair, 2 * mt.steps) {
        vec packed = z[2 * pair];
        vec start = splat(flags & CENTRED ? (-by->of[CENTRE][0])[row_of(mt, 2 * pair)] : -0.0f);
        UNROLL(half, 2)
            z[2 * pair + half] =
                multiply_add_half(FLOAT16, half, packed, packed_ones(FLOAT16), start);
    }
    return true;
}

/* float has over twice float16's digits, so adding there and rounding again gives the same sum. */
INLINE bool add_packed(enum dtype type, size_t column, size_t width, const char *x,
                       const char *residual, char *total) {
    if (type != FLOAT16 || width != STEP) return false;
    step sum, addend;
    load_step(FLOAT16, x + 2 * column, sum);
    load_step(FLOAT16, residual + 2 * column, addend);
    UNROLL(k, 2)
        __asm__("fadd %0.8h, %1.8h, %2.8h"
                : "=w"(sum[2 * k])
                : "w"(sum[2 * k]), "w"(addend[2 * k]));
    store_step(FLOAT16, total + 2 * column, sum);
    return true;
}

#include "kernel/integers-inl.h"
#include "kernel/mask-inl.h"
#include "kernel/sum-inl.h"
#include "kernel/apply-inl.h"
#include "kernel/activation-inl.h"
#include "kernel/elementwise-inl.h"
#include "kernel/gate-inl.h"
#include "kernel/variants-inl.h"

TARGET variant *armnorm_find_fhm_bf16_variant(unsigned flags, enum dtype x_type,
                                              enum dtype y_type) {
    return find_variant(flags, x_type, y_type);
}
#endif
