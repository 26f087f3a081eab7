/* Conversions, for the strided copy. */
#include "runtime/backend.h"
#include "runtime/copy.h"

void armnorm_convert(int to_type, char *to, int from_type, const char *from, size_t count) {
    double wide[CHUNK];
    if (to_type != FLOAT64 && !is_float(from_type) && read_as(from_type) == FLOAT64) {
        armnorm_convert(FLOAT64, (char *)wide, from_type, from, count);
        from = (const char *)wide, from_type = FLOAT64;
    }
    struct tile tile = {
        .x = {(char *)from, from_type, 0}, .y = {to, to_type, 0}, .rows = 1, .length = count};
    (to_type == FLOAT64 ? current_backend()->float64 : current_backend()->float32)->map(&tile);
}
