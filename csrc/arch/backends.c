/* Which backends this CPU can run, and which of them is in use. */
#include "arch/backends.h"

#include "runtime/backend.h"

unsigned armnorm_fhm_bf16_types;

#if defined(__x86_64__)
#include <cpuid.h>

static bool has_avx2(void) {
    unsigned a, b, c, d, wanted = bit_FMA | bit_F16C | bit_AVX | bit_OSXSAVE;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & wanted) != wanted) return false;
    __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    bool system_saves_ymm = (a & 6) == 6;
    return system_saves_ymm && __get_cpuid_count(7, 0, &a, &b, &c, &d) && b & bit_AVX2;
}
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>

static bool has_feature(const char *name) {
    int value = 0;
    return sysctlbyname(name, &value, &(size_t){sizeof value}, NULL, 0) == 0 && value;
}

static bool has_fhm(void) { return has_feature("hw.optional.armv8_2_fhm"); }
static bool has_bf16(void) { return has_feature("hw.optional.arm.FEAT_BF16"); }
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

/* HWCAP_ASIMDFHM and HWCAP2_BF16 in Linux's arch/arm64/include/uapi/asm/hwcap.h */
static bool has_fhm(void) { return getauxval(AT_HWCAP) & 1 << 23; }
static bool has_bf16(void) { return getauxval(AT_HWCAP2) & 1 << 14; }
#elif defined(__arm__)
#include <sys/auxv.h>
#endif

const char *armnorm_why_no_neon(void) {
#if defined(__aarch64__)
    return NULL; /* the ABI requires it */
#elif defined(__arm__)
    enum { NEON_BIT = 1 << 12 }; /* HWCAP_NEON in Linux's arch/arm/include/uapi/asm/hwcap.h */
    if (!(getauxval(AT_HWCAP) & NEON_BIT)) return "this ARM core does not have it";
    if (armnorm_neon_f32.rows) return NULL;
    return "its compiler could not build NEON: use gcc or clang 19, with hardware floating point";
#else
    return "this build of armnorm is not for ARM";
#endif
}

/* The scalar matrix kernels take one row at a time, so a narrow row waits for its square root. */
static const struct backend backends[] = {
#if defined(__aarch64__)
    {"neon", &armnorm_neon_f32, &armnorm_neon_f64, SHORT_ROW, armnorm_matrix_norm_row_neon,
     armnorm_rms_norm_row_neon},
#elif defined(__arm__) /* whose NEON has no vectors of double */
    {"neon", &armnorm_neon_f32, &armnorm_scalar_f64, SIZE_MAX, NULL, NULL},
#elif defined(__x86_64__)
    {"avx2", &armnorm_avx2_f32, &armnorm_avx2_f64, SIZE_MAX, NULL, NULL},
#endif
    {"scalar", &armnorm_scalar_f32, &armnorm_scalar_f64, 128, armnorm_matrix_norm_row_scalar,
     armnorm_rms_norm_row_scalar},
};

enum { BACKENDS = sizeof backends / sizeof *backends };
static size_t unsupported; /* how many of the first ones */
const struct backend *_Atomic armnorm_selected_backend = &backends[BACKENDS - 1];

/* At load, and with a priority that comes before the program's own constructors. */
__attribute__((constructor(101))) static void examine_cpu(void) {
#if defined(__x86_64__)
    unsupported = !has_avx2();
#elif defined(__arm__)
    unsupported = armnorm_why_no_neon() != NULL;
#elif defined(__aarch64__) && (defined(__APPLE__) || defined(__linux__))
    if (has_fhm()) armnorm_fhm_bf16_types = 1u << FLOAT16 | (unsigned)has_bf16() << BFLOAT16;
#endif
    armnorm_selected_backend = &backends[unsupported];
}

const struct backend *armnorm_available_backend(size_t index) {
    return index < BACKENDS - unsupported ? &backends[unsupported + index] : NULL;
}
