/* The microkernel that needs no statistics. With ADDS it writes total = x + residual. Without, it
 * writes x to y: converted or activated. */
#pragma once

struct operands {
    struct array x, residual, result;
};

INLINE void round_to_float32(size_t width, step v) {
    if (REAL == FLOAT32) return;
    EACH_VECTOR(k)
        UNROLL(lane, LANES) v[k][lane] = (float)v[k][lane];
}

INLINE void map_step(size_t column, size_t width, unsigned flags, const struct operands *at) {
    if (flags == (ELEMENTWISE | ADDS | SAME_TYPE) &&
        add_packed(at->x.type, column, width, at->x.data, at->residual.data, at->result.data))
        return;
    step v = {0}, residual = {0};
    load(at->x.type, at->x.data, column, width, v);
    if (flags & ADDS) {
        load(at->residual.type, at->residual.data, column, width, residual);
        EACH_VECTOR(k) v[k] += residual[k];
    }
    if (flags / ACTIVATION) activate(flags / ACTIVATION, width, v);
    if (flags & VIA_FLOAT32) round_to_float32(width, v);
    store(at->result.type, at->result.data, column, width, v);
}

MICROKERNEL(map_elements) {
    struct operands at = {tile->x, tile->residual, flags & ADDS ? tile->total : tile->y};
    at.x.type = x_type, at.result.type = y_type;
    if (flags & SAME_TYPE) at.residual.type = y_type;

    /* Rows without gaps are taken as one, so that short ones still fill the vectors. */
    size_t rows = tile->rows, length = tile->length;
    if (is_dense(&at.x, length) && is_dense(&at.result, length) &&
        (!(flags & ADDS) || is_dense(&at.residual, length)))
        length *= rows, rows = 1;
    for (size_t row = 0; row < rows; row++) {
        struct operands own = at;
        own.x.data = row_at(&at.x, row), own.result.data = row_at(&at.result, row);
        if (flags & ADDS) own.residual.data = row_at(&at.residual, row);
        IN_STEPS(length, map_step, flags, &own);
    }
    (void)statistics, (void)together;
}

/* From double to float, which the vectors of floats have no loads for. */
NOINLINE void narrow_elements(const struct tile *tile) {
    typedef double one UNALIGNED,
        many __attribute__((vector_size(LANES * sizeof(double)))) UNALIGNED;
    for (size_t row = 0, length = tile->length; row < tile->rows; row++) {
        const char *x = row_at(&tile->x, row);
        char *y = row_at(&tile->y, row);
#pragma GCC unroll 2
        for (size_t i = 0; i < length / LANES; i++)
            ((unaligned_vec *)y)[i] = __builtin_convertvector(((const many *)x)[i], vec);
        for (size_t i = length / LANES * LANES; i < length; i++)
            ((unaligned_real *)y)[i] = (real)((const one *)x)[i];
    }
}
