/* Prints the backend that would be chosen, and why not NEON. It needs no scalar kernels to run. */
#include <stdio.h>

#include "arch/backends.h"
#include "runtime/backend.h"

const struct kernels armnorm_scalar_f32, armnorm_scalar_f64;
size_t armnorm_matrix_norm_row_scalar(const struct matrix *m) { return m->rows; }
size_t armnorm_rms_norm_row_scalar(const struct matrix *m) { return m->rows; }

int main(void) {
    const char *reason = armnorm_why_no_neon();
    printf("%s: %s\n", current_backend()->name, reason ? reason : "");
}
