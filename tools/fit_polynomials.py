"""Fit the polynomials of csrc/kernel/activation-inl.h, and print them as C with their errors.

It needs mpmath: pip install --group fit
"""

import math
from collections.abc import Sequence
from typing import Any

import mpmath
import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import NDArray

Floats = NDArray[np.float64]
UNIT = 2.0**-23
UNDERFLOW = 88.0  # where the kernel's exp(-v) is 0
REDUCED = np.linspace(-1, 1, 2000) * math.log(2) / 2  # what is left of v without its powers of 2


def least_maximum(basis: Floats, target: Floats) -> Floats:
    """The combination of the columns with the least greatest error, by Lawson's reweighting."""
    norms, emphasis = np.linalg.norm(basis, axis=0), np.ones_like(target)
    for _ in range(300):
        root = np.sqrt(emphasis)
        fit: Floats = np.linalg.lstsq(basis / norms * root[:, None], target * root)[0] / norms
        emphasis *= np.abs(basis @ fit - target) + 1e-30
        emphasis /= emphasis.sum()
    return fit


def minimax(x: Floats, target: Floats, weight: Floats, powers: Sequence[int]) -> Floats:
    """Coefficients are rounded to float32 one at a time, and the higher ones fitted again."""
    coefficients = []
    for first, power in enumerate(powers):
        basis = np.stack([x**p * weight for p in powers[first:]], axis=1)
        coefficients.append(float(np.float32(least_maximum(basis, target * weight)[0])))
        target = target - coefficients[-1] * x**power
    return np.array(coefficients)


def report(name: str, coefficients: Floats, errors: Floats) -> None:
    literals = ", ".join(f"{np.float32(c)!s}f" for c in coefficients)
    print(f"{name}[] = {{{literals}}}; within {np.abs(errors).max() / UNIT:.1f} units of 2^-23")


def fit_exp() -> None:
    """exp(-r) = 1 - (r + r^2 P(r))"""
    fit = minimax(REDUCED, -np.expm1(-REDUCED) - REDUCED, np.exp(REDUCED), [2, 3, 4, 5])
    found = 1 - (REDUCED + REDUCED**2 * np.polyval(fit[::-1], REDUCED))
    report("EXP", fit, found * np.exp(REDUCED) - 1)


def fit_exp_ratio() -> None:
    """exp(-r) = (c + r^2 - k r) / (c + r^2 + k r), so c + r^2 = k r / tanh(r / 2)."""
    tanh = np.tanh(REDUCED / 2)
    basis = np.stack([-tanh, REDUCED], axis=1)
    c, k = (float(np.float32(value)) for value in least_maximum(basis, REDUCED**2 * tanh))
    even = c + REDUCED**2
    found = (even - k * REDUCED) / (even + k * REDUCED)
    report("EXP_EVEN, EXP_ODD", np.array([c, k]), found * np.exp(REDUCED) - 1)


def fit_normal_tail() -> None:
    """Phi(-a) = exp(-P(a)) for a >= 0, where Phi is the normal distribution function.

    Phi's absolute error is what counts. The weight has a floor, so that P keeps rising.
    """
    a = np.linspace(0, 13, 4000)
    tail = np.array([math.erfc(value / math.sqrt(2)) / 2 for value in a])
    fit = minimax(a, -np.log(tail), np.maximum(tail, 1e-8), range(7))
    report("NORMAL_TAIL", fit, np.exp(-np.polyval(fit[::-1], a)) - tail)
    further = np.linspace(0, 20, 20001)
    limit = further[np.argmax(np.polyval(fit[::-1], further) >= UNDERFLOW)]
    print(f"NORMAL_TAIL reaches {UNDERFLOW} at {limit:.3f}")


# ---- In double. These fits need more digits than a double has. ----

Precise = NDArray[Any]  # of mpmath's numbers


def precise_minimax(
    x: Precise, target: Precise, weight: Precise, degrees: tuple[int, int]
) -> tuple[Precise, Precise]:
    """The ratio P / Q of these degrees that is nearest to the target, lowest coefficients first.
    Q's highest is 1. Each round fits P - target * Q, which is linear, over the last round's Q."""
    upper, lower = (np.vander(x, degree + 1, increasing=True) for degree in degrees)
    basis, goal = np.hstack([upper, -target[:, None] * lower[:, :-1]]), target * lower[:, -1]
    emphasis = denominator = np.ones_like(x)
    for round_number in range(30):
        weighted = basis.T * (emphasis * (weight / denominator) ** 2)
        fit = mpmath.lu_solve((weighted @ basis).tolist(), (weighted @ goal).tolist())
        p, q = np.split(np.array([*fit, 1]), [degrees[0] + 1])
        denominator = lower @ q
        if round_number >= 5:  # Q has settled, so Lawson's reweighting can begin
            emphasis = emphasis * np.abs((upper @ p / denominator - target) * weight)
    return p, q


def rounded(coefficients: Precise) -> Precise:
    return np.array([mpmath.mpf(float(c)) for c in coefficients])


def report_doubles(errors: Precise, **tables: Precise) -> None:
    for name, coefficients in tables.items():
        print(f"{name}[] = {{{', '.join(repr(float(c)) for c in coefficients)}}};")
    print(f"within {float(np.abs(errors).max()) * 2**52:.1f} units of 2^-52")


def fit_exp_ratio_in_double() -> None:
    """exp(-r) = (E(r^2) - r O(r^2)) / (E(r^2) + r O(r^2)), so O / E = tanh(r / 2) / r."""
    r = np.array(mpmath.linspace(0, mpmath.ln2 / 2, 100)[1:])
    target = np.vectorize(mpmath.tanh)(r / 2) / r
    odd, even = map(rounded, precise_minimax(r**2, target, r, (2, 2)))
    tanh = r * polyval(r**2, odd) / polyval(r**2, even)
    errors = (1 - tanh) / (1 + tanh) * np.vectorize(mpmath.exp)(r) - 1
    report_doubles(errors, EXP_EVEN=even[:-1], EXP_ODD=odd)  # the kernel knows that E ends in 1


def fit_normal_tail_in_double() -> None:
    """Phi(-a) = exp(-a^2 / 2) P(a) / Q(a). The absolute error is what counts here too."""
    a = np.array(mpmath.linspace(0, 3, 150)) ** 2
    tail, gaussian = np.vectorize(mpmath.ncdf)(-a), np.vectorize(mpmath.exp)(-(a**2) / 2)
    p, q = map(rounded, precise_minimax(a, tail / gaussian, gaussian, (6, 7)))
    errors = gaussian * polyval(a, p) / polyval(a, q) - tail
    report_doubles(errors, NORMAL_TAIL_P=p, NORMAL_TAIL_Q=q)


if __name__ == "__main__":
    fit_exp()
    fit_exp_ratio()
    fit_normal_tail()
    mpmath.mp.dps = 60
    fit_exp_ratio_in_double()
    fit_normal_tail_in_double()
