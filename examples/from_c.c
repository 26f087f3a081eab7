/* Layer norm from C or C++. After `make lib`:
 *
 *     cc examples/from_c.c -Ibuild/libarmnorm/native build/libarmnorm/native/libarmnorm.a -lm
 *
 * It prints:
 *
 *     y = -1.265 -0.632 0.632 1.265, mean = 70003.0, variance = 2.5
 */
#include <stdio.h>

#include "armnorm.h"

int main(void) {
    const float x[4] = {70001, 70002, 70004, 70005};
    float y[4], mean, variance;
    armnorm_matrix_norm_row(x, NULL, NULL, y, &mean, &variance, 1e-5f, 1, 4);
    printf("y = %.3f %.3f %.3f %.3f, mean = %.1f, variance = %.1f\n", y[0], y[1], y[2], y[3], mean,
           variance);
    return 0;
}
