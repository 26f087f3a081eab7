"""The command line: a self-test, `bench` and `rewrite`."""

import argparse
import json
import sys
from pathlib import Path

from armnorm import __version__, onnxruntime
from armnorm._cli import bench, machine, model, model_report, selftest


def _size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.isdecimal():
        raise argparse.ArgumentTypeError(f"{text} is not NAME=N, with a whole number N")
    return name, int(size)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m armnorm",
        description="With no command: show the version, CPU and backend, and run a self-test.",
    )
    parser.add_argument("--version", action="version", version=f"armnorm {__version__}")
    parser.set_defaults(command=_self_test)
    commands = parser.add_subparsers()

    timing = commands.add_parser("bench", help="time the operations, or an ONNX model")
    timing.set_defaults(command=_bench)
    timing.add_argument("model", nargs="?", type=Path, metavar="MODEL", help="an ONNX file")
    timing.add_argument(
        "--all", action="store_true", help="time every operation and type, beside every peer"
    )
    timing.add_argument("--json", action="store_true", help="print everything as JSON")
    group = timing.add_argument_group("with a model")
    inputs = group.add_mutually_exclusive_group()
    inputs.add_argument(
        "--inputs", type=Path, help="an .npz file of the model's inputs (default: made-up inputs)"
    )
    inputs.add_argument(
        "--size",
        nargs="+",
        action="extend",
        type=_size,
        metavar="NAME=N",
        help="the sizes of the made-up inputs' named dimensions (default: 1)",
    )
    group.add_argument(
        "--threads", type=int, help="how many threads a run has (default: ONNX Runtime's choice)"
    )
    group.add_argument(
        "--seconds", type=float, help="how long to go on timing, at least (default: 20)"
    )

    rewrite = commands.add_parser("rewrite", help="put armnorm's operators into an ONNX model")
    rewrite.set_defaults(command=_rewrite)
    rewrite.add_argument("model", metavar="MODEL", help="the ONNX file to read")
    rewrite.add_argument("output", metavar="OUTPUT", help="the ONNX file to write")
    return parser


def _self_test(given: argparse.Namespace) -> None:
    print(machine.describe())
    checks, failures = selftest.run()
    print(*failures, f"self-test: {checks - len(failures)} of {checks} checks passed", sep="\n")
    if failures:
        sys.exit(1)


def _bench(given: argparse.Namespace) -> None:
    if given.model:
        threads, seconds = given.threads or 0, 20 if given.seconds is None else given.seconds
        if threads < 0 or not 0 <= seconds < float("inf"):
            raise ValueError("--threads and --seconds must be finite and not negative")
        if given.all:
            raise ValueError("--all is for the operations, and takes no MODEL")
        found = model.compare(given.model, given.inputs, dict(given.size or ()), threads, seconds)
        report, text = dict(found), f"\n{model_report.table(found)}"
    elif (given.inputs, given.size, given.threads, given.seconds) != (None,) * 4:
        raise ValueError("--inputs, --size, --threads and --seconds need a MODEL")
    else:
        results = bench.run(everything=given.all or given.json)
        report, text = {"results": results}, bench.table(results, given.all)
    if given.json:
        print(json.dumps({"machine": machine.facts(), **report}, indent=1))
    else:
        print(machine.describe(), text, sep="\n")


def _rewrite(given: argparse.Namespace) -> None:
    print(onnxruntime.rewrite(given.model, given.output))


def main() -> None:
    given = _parser().parse_args()
    try:
        given.command(given)
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"armnorm: {error}")


if __name__ == "__main__":
    main()
