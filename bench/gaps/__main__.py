"""Draws cases from a seed, times armnorm beside the fastest alternative, and prints the worst.

Every contender's result is first checked against the formula in float64. A case that armnorm does
not clearly win is measured again for longer, after all the others.
"""

import argparse
import itertools
import sys
from collections import Counter, defaultdict
from statistics import geometric_mean

from armnorm._cli import machine
from bench.gaps.cases import Case, draw
from bench.gaps.interfaces import NotServed
from bench.gaps.measure import Result, keep_freed_memory, measure, use_threads
from bench.report import table

FIRST_ROUNDS, LATER_ROUNDS = 5, 21
CLEAR_WIN = 1.15  # times as fast
CLOSE_PEER = 2.5  # A peer that takes more than this many times the fastest one's time drops out.


def run_alone(case: Case) -> None:
    result = measure(case, LATER_ROUNDS)
    rows = [[name, f"{seconds * 1e6:,.2f}"] for name, seconds in result.seconds.items()]
    table(str(case), ["", "microseconds"], [*rows, *result.left_out.items()])
    print(f"\n{_gain(result)} times as fast as {result.peer}")


def run_all(cases: dict[int, Case], shown: int, command: str) -> None:
    results, notes, failures = {}, Counter[str](), []
    for number, case in cases.items():
        try:
            results[number] = result = measure(case, FIRST_ROUNDS, CLOSE_PEER)
            notes.update(f"{name} is left out: {why}" for name, why in result.left_out.items())
        except NotServed as reason:
            notes[f"{case.interface} is not timed: {reason}"] += 1
        except Exception as error:
            failures.append(f"Case {number} failed, {case}: {error!r}")
    for number, result in results.items():
        if result.gain < CLEAR_WIN:
            results[number] = measure(cases[number], LATER_ROUNDS, CLOSE_PEER)
    _print_worst(cases, results, shown, command)
    _print_summary(cases, results)
    print(*(f"\nIn {count} cases, {note}" for note, count in notes.most_common()), sep="")
    if failures:
        sys.exit("\n".join(failures))


def _gain(result: Result) -> str:
    return "{:.2f} ({:.2f} to {:.2f})".format(result.gain, *result.quartiles)


def _print_worst(
    cases: dict[int, Case], results: dict[int, Result], shown: int, command: str
) -> None:
    worst = sorted(results.items(), key=lambda item: item[1].gain)[:shown]
    table(
        f"The worst cases. Run one alone with: {command} --case NUMBER",
        ["number", "times as fast (quartiles)", "microseconds", "fastest peer", "case"],
        (
            [number, _gain(each), f"{each.seconds['armnorm'] * 1e6:,.1f}", each.peer, cases[number]]
            for number, each in worst
        ),
    )


def _print_summary(cases: dict[int, Case], results: dict[int, Result]) -> None:
    by_interface = defaultdict(list)
    for number, result in results.items():
        by_interface[cases[number].interface].append(result)
    table(
        "All cases. One counts as slower if armnorm lost three rounds in four",
        ["interface", "cases", "geometric mean", "least", "slower", "twice as fast"],
        (
            [
                interface,
                len(found),
                f"{geometric_mean(result.gain for result in found):.2f}",
                f"{min(result.gain for result in found):.2f}",
                sum(result.quartiles[1] < 1 for result in found),
                sum(result.gain >= 2 for result in found),
            ]
            for interface, found in [*sorted(by_interface.items()), ("all", [*results.values()])]
            if found
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gaps", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=500, help="how many to time")
    parser.add_argument("--case", type=int, nargs="+", help="time these alone, with every peer")
    parser.add_argument("--only", nargs="+", default=[], help="words that a case's text must hold")
    parser.add_argument("--without", nargs="+", default=[], help="words that it must not hold")
    parser.add_argument("--show", type=int, default=25, help="how many of the worst to print")
    parser.add_argument("--threads", type=int, default=1, help="more than 1 needs an idle machine")
    given = parser.parse_args()
    keep_freed_memory()
    use_threads(given.threads)
    print(machine.describe())
    if given.case:
        for number in given.case:
            run_alone(draw(given.seed, number))
        return

    def is_chosen(text: str) -> bool:
        has = text.__contains__
        return all(map(has, given.only)) and not any(map(has, given.without))

    drawn = ((number, draw(given.seed, number)) for number in range(1000 * given.cases))
    chosen = ((number, case) for number, case in drawn if is_chosen(str(case)))
    command = f"{parser.prog} --seed {given.seed}"
    command += f" --threads {given.threads}" * (given.threads > 1)
    run_all(dict(itertools.islice(chosen, given.cases)), given.show, command)


if __name__ == "__main__":
    main()
