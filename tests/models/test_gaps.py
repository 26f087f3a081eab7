"""The benchmark that draws its cases runs through every interface, and no wrong result can win."""

import itertools
import math

import pytest
import torch

import armnorm
from bench.gaps import measure, peers
from bench.gaps.cases import INTERFACES, Case, draw
from bench.gaps.interfaces import NotServed

CASE = Case("numpy", "layer_norm", "float32", shape=(4, 64), axes=(1,), parameters=2)


def test_every_public_norm_is_drawn():
    drawn = {draw(0, number).function for number in range(1000)}
    assert {name for name in armnorm.__all__ if "norm" in name.lower()} <= drawn


@pytest.mark.parametrize("interface", INTERFACES)
def test_small_cases_agree_with_their_peers(interface):
    drawn = (draw(0, number) for number in itertools.count())
    small = (case for case in drawn if case.interface == interface and math.prod(case.shape) < 999)
    reasons = []
    for case in itertools.islice(small, 8):
        try:
            assert measure.measure(case, rounds=2).gain > 0
        except NotServed as reason:
            reasons.append(reason)
    assert len(reasons) < 4, reasons


def test_a_wrong_result_is_not_timed(monkeypatch):
    monkeypatch.setattr(peers.formulas.functional, "layer_norm", lambda x, *_: torch.sin(x))
    assert list(measure.measure(CASE, rounds=2).left_out) == ["torch"]
    monkeypatch.setattr(armnorm, "layer_norm", armnorm.rms_norm)
    with pytest.raises(measure.Disagreement):
        measure.measure(CASE, rounds=2)
