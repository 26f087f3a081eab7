"""The yardstick itself: it must pass what is right, and fail what is just wrong."""

from decimal import Context, Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest

from reference import FORMATS, assert_statistics, error_units
from support import hard_rows


def by_fractions(row):
    values = [Fraction(float(value)) for value in row]
    deviations = [value - sum(values) / len(values) for value in values]
    variance = sum(d * d for d in deviations) / len(values)
    with localcontext(Context(prec=40)):
        squares = [d * d / (variance or 1) for d in deviations]
        sizes = [float((Decimal(s.numerator) / s.denominator).sqrt()) for s in squares]
    return [size if d > 0 else -size for size, d in zip(sizes, deviations, strict=True)]


@pytest.mark.parametrize("name", ["float32", "float64"])
def test_it_agrees_with_rational_arithmetic_and_notices_errors(name):
    x = hard_rows(11, np.dtype(name))
    y = np.array([by_fractions(row) for row in x], name)
    assert error_units(y, "layer", x, eps=0) < 2
    for wrong in (y[0, 0] + 200 * 2.0 ** -FORMATS[name][0], np.nan, np.inf):
        spoiled = y.copy()
        spoiled[0, 0] = wrong
        assert error_units(spoiled, "layer", x, eps=0) > 32
    x[0, 0] = np.inf
    assert error_units(y, "layer", x, eps=0) > 32


def test_it_notices_wrong_statistics():
    x = np.float32([[1, 3]])
    assert_statistics("layer", x, mean=np.float32([2]), variance=np.float32([1]))
    for wrong in (1.00001, np.nan, np.inf):
        with pytest.raises(AssertionError):
            assert_statistics("layer", x, variance=np.float32([wrong]))
