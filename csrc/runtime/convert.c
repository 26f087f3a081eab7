/* Conversions, for the strided copy. */
#include "runtime/backend.h"
#include "runtime/copy.h"

/* Defines a function that converts `value`, an expression of v, to double, four at a time. */
#define CONVERTER(name, from_type, value)                                      \
    static void name(char *to, const char *from, size_t count) {               \
        typedef from_type one_in UNALIGNED, four_in FOUR(from_type) UNALIGNED; \
        typedef double one_out UNALIGNED, four_out FOUR(double) UNALIGNED;     \
        _Pragma("GCC unroll 2") for (size_t i = 0; i < count / 4; i++) {       \
            four_in v = ((const four_in *)from)[i];                            \
            ((four_out *)to)[i] = __builtin_convertvector(value, four_out);    \
        }                                                                      \
        for (size_t i = count / 4 * 4; i < count; i++) {                       \
            from_type v = ((const one_in *)from)[i];                           \
            ((one_out *)to)[i] = (double)(value);                              \
        }                                                                      \
    }
CONVERTER(from_int8, int8_t, v)
CONVERTER(from_uint8, uint8_t, v)
CONVERTER(from_int16, int16_t, v)
CONVERTER(from_uint16, uint16_t, v)
CONVERTER(from_int32, int32_t, v)
CONVERTER(from_uint32, uint32_t, v)
CONVERTER(from_int64, int64_t, v)
CONVERTER(from_uint64, uint64_t, v)
CONVERTER(from_bool, uint8_t, (v != 0) & 1)

static void (*const from_integers[])(char *, const char *, size_t) = {
    [ARMNORM_INT8] = from_int8,     [ARMNORM_UINT8] = from_uint8,   [ARMNORM_INT16] = from_int16,
    [ARMNORM_UINT16] = from_uint16, [ARMNORM_INT32] = from_int32,   [ARMNORM_UINT32] = from_uint32,
    [ARMNORM_INT64] = from_int64,   [ARMNORM_UINT64] = from_uint64, [ARMNORM_BOOL] = from_bool,
};

void armnorm_convert(int to_type, char *to, int from_type, const char *from, size_t count) {
    double wide[CHUNK];
    if (!is_float(from_type)) {
        from_integers[from_type](to_type == FLOAT64 ? to : (char *)wide, from, count);
        if (to_type == FLOAT64) return;
        from = (const char *)wide, from_type = FLOAT64;
    }
    struct tile tile = {
        .x = {(char *)from, from_type, 0}, .y = {to, to_type, 0}, .rows = 1, .length = count};
    (to_type == FLOAT64 ? current_backend()->float64 : current_backend()->float32)->map(&tile);
}
