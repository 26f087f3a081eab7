"""The statistics of `python -m armnorm bench`, on made-up timings, and its summary."""

import sys

import numpy as np
import pytest

from armnorm.__main__ import main
from armnorm._cli import bench, contenders, timing
from armnorm._cli.ratios import ratio, written


def busy_machine(generator, rounds, gain):
    """Both calls share a load that drifts, and each is interrupted now and then."""
    load = np.exp(np.cumsum(generator.normal(0, 0.1, rounds)))
    noise = generator.lognormal(0, 0.05, (2, rounds))
    noise *= np.where(generator.random((2, rounds)) < 0.1, 3, 1)
    return (gain * load * noise[0]).tolist(), (load * noise[1]).tolist()


@pytest.mark.parametrize("rounds", [8, 20, 60])
@pytest.mark.parametrize("gain", [1, 1.01, 3])
def test_the_interval_holds_the_true_ratio(rounds, gain):
    generator = np.random.default_rng(rounds)
    intervals = [ratio(*busy_machine(generator, rounds, gain))["interval"] for _ in range(300)]
    assert sum(not low <= gain <= high for low, high in intervals) <= 8  # 3 are to be expected


def test_a_gain_shows_once_there_are_enough_rounds():
    few, many = (ratio(*busy_machine(np.random.default_rng(0), n, 1.03)) for n in (8, 200))
    assert written(few).startswith("no measurable difference (")
    assert 1 < many["interval"][0] < 1.03 < many["interval"][1] < 1.06


@pytest.mark.parametrize(
    ("rounds", "text"),
    [(8, "5.50 (2.00 to 9.00)"), (12, "7.50 (3.00 to 12.00)"), (20, "11.50 (5.00 to 18.00)")],
)
def test_the_ranks_are_those_in_the_sign_tests_tables(rounds, text):
    assert written(ratio(range(2, 2 + rounds), [1] * rounds)) == text


def test_too_few_rounds_have_no_interval():
    with pytest.raises(ValueError, match="needs 8 rounds"):
        ratio([2] * 7, [1] * 7)


def test_no_call_always_comes_first():
    rounds = timing.time_rounds({"a": list, "b": list}, 0, 20)
    assert {tuple(each) for each in rounds} == {("a", "b"), ("b", "a")}


def test_the_summary_is_a_dozen_lines(monkeypatch, capsys):
    small = contenders.make_problem("layer_norm", (2, 16), np.float32)
    monkeypatch.setattr(contenders, "peers", lambda p: {"numpy": contenders.with_numpy(p)})
    result = bench.measure(small, seconds=0)
    monkeypatch.setattr(bench, "measure", lambda problem, seconds: result)
    monkeypatch.setattr(sys, "argv", ["armnorm", "bench"])
    main()
    printed = capsys.readouterr()
    assert (len(printed.out.splitlines()), printed.err) == (12, "")
