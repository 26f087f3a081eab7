/* The roles that arrays have in a job. Arrays travel by role from the hosts to the kernels. */
#pragma once

// clang-format off
/* Each role, with the name of its field in struct armnorm_job and in struct tile. */
#define EACH_ARRAY(A) \
    A(X, x) A(WEIGHT, weight) A(BIAS, bias) A(Y, y) A(RESIDUAL, residual) A(TOTAL, total) \
    A(MEAN, mean) A(SPREAD, spread) A(INV_STD, inv_std) A(GATE, gate) A(WHERE, where)
// clang-format on

#define ROLE_NAME(role, field) role,
enum role { EACH_ARRAY(ROLE_NAME) ROLES };

/* Sets of roles. */
#define BIT(role) (1u << (role))
enum {
    PARAMETERS = BIT(WEIGHT) | BIT(BIAS),
    STATISTICS = BIT(MEAN) | BIT(SPREAD) | BIT(INV_STD),
    VALUES = BIT(X) | BIT(Y) | BIT(RESIDUAL) | BIT(TOTAL) | BIT(GATE), /* numbers of x's shape */
    LIKE_X = VALUES | BIT(WHERE),                                      /* all of x's shape */
    OUTPUTS = BIT(Y) | BIT(TOTAL) | STATISTICS,
};
