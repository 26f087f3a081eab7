import itertools

import numpy as np
import pytest

from armnorm import paddle

from reference import assert_within_bound, exact
from support import normal, parameters


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_paddle_lites_grid(axis):
    sides, cases = [3, 16, 20, 32], 0
    for shape in itertools.product([1, 3], [1, 3, 5], sides, sides):
        x = (np.arange(np.prod(shape)) % 255 * 0.001).astype(np.float32).reshape(shape)
        rows = x.reshape(int(np.prod(shape[:axis])), -1)
        right = exact("layer", rows)
        for scale, bias in itertools.product([None, 0.2], [None, 0.01]):
            given = [p and np.full((rows.shape[1], 1, 1, 1), p, np.float32) for p in (scale, bias)]
            y, mean, variance = paddle.layer_norm(x, *given, begin_norm_axis=axis, epsilon=1e-5)
            assert (y.shape, mean.shape, variance.shape) == (shape, (len(rows),), (len(rows),))
            assert (y.shape, mean.shape, variance.shape, None) == paddle.infer_shapes(shape, axis)
            assert (
                np.abs(y.reshape(rows.shape) - (right.z * (scale or 1) + (bias or 0))).max() <= 1e-4
            )
            assert np.abs(mean - right.mean[:, 0]).max() <= 1e-5
            assert np.abs(variance - right.variance[:, 0]).max() <= 1e-5
            cases += 1
    assert cases == 1152 // 3


def test_parameters_are_read_flat_whatever_xs_order():
    x, (scale, bias) = np.asfortranarray(normal((2, 3, 4))), parameters((3, 4))
    y, mean, _ = paddle.layer_norm(x, scale.reshape(2, 6), bias.ravel())
    assert_within_bound(y, "layer", x, scale, bias, (1, 2))
    np.testing.assert_allclose(
        paddle.layer_norm(x, begin_norm_axis=2)[1], x.mean(2).ravel(), atol=1e-6
    )
    assert mean.shape == (2,)


def test_infer_shapes_hands_on_the_lod():
    lod = [[0, 2, 6]]
    shapes = paddle.infer_shapes([6, 3, 4], lod=lod)
    assert (shapes.y, shapes.mean, shapes.variance) == ((6, 3, 4), (6,), (6,))
    assert shapes.lod is lod


def test_refusals():
    x = normal((2, 6))
    for call in (
        lambda: paddle.layer_norm(x, begin_norm_axis=2),
        lambda: paddle.infer_shapes((2, 6), 2),
    ):
        with pytest.raises(getattr(np, "exceptions", np).AxisError, match="begin_norm_axis 2"):
            call()
    with pytest.raises(ValueError, match=r"bias has shape \(5, 1, 1, 1\)"):
        paddle.layer_norm(x, None, np.ones((5, 1, 1, 1)))
    with pytest.raises(ValueError, match="negative"):
        paddle.infer_shapes((-1, 6))
