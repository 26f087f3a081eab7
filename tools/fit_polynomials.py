"""Fit the polynomials of csrc/kernel/activation-inl.h, and print them as C with their errors."""

import math
from collections.abc import Sequence

import numpy as np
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
    report("EXP_RATIO", np.array([c, k]), found * np.exp(REDUCED) - 1)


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


if __name__ == "__main__":
    fit_exp()
    fit_exp_ratio()
    fit_normal_tail()
