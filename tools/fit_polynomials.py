"""Fit the polynomials of csrc/kernel/activation-inl.h, and print them as C with their errors."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
UNIT = 2.0**-23
LOWEST_EXPONENT = -88.0  # where the kernel's exp gives 0


def minimax(x: Floats, target: Floats, weight: Floats, powers: Sequence[int]) -> Floats:
    """The float32 coefficients with the least weighted error, by Lawson's reweighting.

    They are rounded one at a time, lowest power first, and the others are fitted again.
    """
    coefficients = []
    for first, power in enumerate(powers):
        basis = np.stack([x**p for p in powers[first:]], axis=1) * weight[:, None]
        norms = np.linalg.norm(basis, axis=0)
        emphasis = np.ones_like(x)
        for _ in range(300):
            root = np.sqrt(emphasis)
            fit = np.linalg.lstsq(basis / norms * root[:, None], target * weight * root)[0] / norms
            emphasis *= np.abs(basis @ fit - target * weight) + 1e-30
            emphasis /= emphasis.sum()
        coefficients.append(float(np.float32(fit[0])))
        target = target - coefficients[-1] * x**power
    return np.array(coefficients)


def as_c(name: str, coefficients: Floats) -> str:
    literals = ", ".join(f"{np.float32(c)!s}f" for c in coefficients)
    return f"static const float {name}[] = {{{literals}}};"


def fit_exp() -> None:
    """exp(r) = 1 + r + r^2 P(r), where |r| <= ln(2) / 2."""
    r = np.linspace(-1, 1, 2000) * math.log(2) / 2
    fit = minimax(r, np.expm1(r) - r, np.exp(-r), [2, 3, 4, 5])
    error = (1 + r + r * r * np.polyval(fit[::-1], r)) * np.exp(-r) - 1
    print(as_c("EXP", fit), f"/* relative error {np.abs(error).max() / UNIT:.2f} */")


def fit_log_phi() -> None:
    """ln Phi(b) = P(b) for b <= 0, where Phi is the normal distribution function.

    Phi's absolute error is what counts. The weight has a floor, so that P keeps falling.
    """
    b = np.linspace(-13, 0, 4000)
    phi = np.array([math.erfc(-value / math.sqrt(2)) / 2 for value in b])
    fit = minimax(b, np.log(phi), np.maximum(phi, 1e-8), range(7))
    error = np.exp(np.polyval(fit[::-1], b)) - phi
    print(as_c("LOG_PHI", fit), f"/* absolute error {np.abs(error).max() / UNIT:.2f} */")
    further = np.linspace(0, -20, 20001)
    limit = further[np.argmax(np.polyval(fit[::-1], further) <= LOWEST_EXPONENT)]
    print(f"P falls to {LOWEST_EXPONENT} at {limit:.3f}")


if __name__ == "__main__":
    fit_exp()
    fit_log_phi()
