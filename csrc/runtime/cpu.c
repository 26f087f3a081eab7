/* Which backends this CPU can run, and which of them is in use. */
#include "runtime/backend.h"

unsigned armnorm_fhm_bf16_types;

static bool always(void) { return true; }

#if defined(__x86_64__)
#include <cpuid.h>

static bool has_avx2(void) {
    unsigned a, b, c, d, wanted = bit_FMA | bit_F16C | bit_AVX | bit_OSXSAVE;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & wanted) != wanted) return false;
    __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    bool system_saves_ymm = (a & 6) == 6;
    return system_saves_ymm && __get_cpuid_count(7, 0, &a, &b, &c, &d) && b & bit_AVX2;
}
#elif defined(__aarch64__)
#if defined(__APPLE__)
#include <sys/sysctl.h>

static bool has_feature(const char *name) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) == 0 && value;
}

static bool has_fhm(void) { return has_feature("hw.optional.armv8_2_fhm"); }
static bool has_bf16(void) { return has_feature("hw.optional.arm.FEAT_BF16"); }
#elif defined(__linux__)
#include <sys/auxv.h>

/* HWCAP_ASIMDFHM and HWCAP2_BF16 in Linux's arch/arm64/include/uapi/asm/hwcap.h */
static bool has_fhm(void) { return getauxval(AT_HWCAP) & 1 << 23; }
static bool has_bf16(void) { return getauxval(AT_HWCAP2) & 1 << 14; }
#else
static bool has_fhm(void) { return false; }
static bool has_bf16(void) { return false; }
#endif

/* The ABI requires NEON. The newer instructions change no bit, so it does no harm if a thread sees
 * the backend before it sees them. */
static bool has_neon(void) {
    if (has_fhm()) armnorm_fhm_bf16_types = 1u << FLOAT16 | (has_bf16() ? 1u << BFLOAT16 : 0);
    return true;
}
#elif defined(__arm__)
#include <sys/auxv.h>

static bool has_neon(void) { return !armnorm_why_no_neon(); }
#endif

const char *armnorm_why_no_neon(void) {
#if defined(__aarch64__)
    return NULL;
#elif defined(__arm__)
    enum { NEON_BIT = 1 << 12 }; /* HWCAP_NEON in Linux's arch/arm/include/uapi/asm/hwcap.h */
    if (!(getauxval(AT_HWCAP) & NEON_BIT)) return "this ARM core does not have it";
    if (armnorm_neon_f32.rows) return NULL;
    return "its compiler could not build NEON: use gcc or clang 19, with hardware floating point";
#else
    return "this build of armnorm is not for ARM";
#endif
}

static const struct backend backends[] = {
#if defined(__aarch64__)
    {"neon", has_neon, armnorm_matrix_norm_row_neon, armnorm_rms_norm_row_neon, &armnorm_neon_f32,
     &armnorm_neon_f64},
#elif defined(__arm__) /* whose NEON has no vectors of double */
    {"neon", has_neon, NULL, NULL, &armnorm_neon_f32, &armnorm_scalar_f64},
#elif defined(__x86_64__)
    {"avx2", has_avx2, NULL, NULL, &armnorm_avx2_f32, &armnorm_avx2_f64},
#endif
    {"scalar", always, armnorm_matrix_norm_row_scalar, armnorm_rms_norm_row_scalar,
     &armnorm_scalar_f32, &armnorm_scalar_f64},
};

const struct backend *armnorm_available_backend(size_t index) {
    for (size_t i = 0; i < sizeof backends / sizeof *backends; i++)
        if (backends[i].supported() && index-- == 0) return &backends[i];
    return NULL;
}

const struct backend *_Atomic armnorm_selected_backend;

const struct backend *armnorm_current_backend(void) {
    const struct backend *backend = selected_backend();
    if (backend) return backend;
    atomic_compare_exchange_strong(&armnorm_selected_backend, &backend,
                                   armnorm_available_backend(0));
    return armnorm_selected_backend;
}
