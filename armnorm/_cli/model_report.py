"""A model's comparison, as text for a terminal."""

from armnorm._cli.model import Comparison, Norms, Way
from armnorm._cli.ratios import CONFIDENCE, Ratio, written
from armnorm._cli.tables import aligned


def written_gain(way: Way) -> str:
    if way["times_as_fast"] is None or way["interval"] is None:
        return "nothing to compare"
    return written(Ratio(times_as_fast=way["times_as_fast"], interval=way["interval"]), digits=3)


def _whole_runs(ways: dict[str, Way]) -> str:
    rows = [["Whole run", "nodes served", "start-up, s", "difference", "ms", "times as fast"]]
    for name, way in ways.items():
        difference = "not comparable" if way["difference"] is None else f"{way['difference']:.2g}"
        rows.append(
            [
                name,
                ", ".join(f"{count} {op_type}" for op_type, count in way["served"].items()) or "-",
                f"{way['start_seconds']:.2f}",
                difference if way["interval"] else "-",
                "-" if way["seconds"] is None else f"{way['seconds'] * 1e3:.3f}",
                "" if name == "stock" else written_gain(way),
            ]
        )
    return aligned(rows, figures={2, 3, 4})


def _norms_alone(norms: dict[str, Norms]) -> str:
    rows = [["Norms alone", "stock, ms", "of the run", "served, ms", "of the run", "times as fast"]]
    for name, each in norms.items():
        before = f"{each['stock_seconds'] * 1e3:.3f}", f"{each['stock_share']:.1%}"
        after = f"{each['seconds'] * 1e3:.3f}", f"{each['share']:.1%}"
        rows.append([name, *before, *after, written(each)])
    return aligned(rows, figures={1, 2, 3, 4})


def table(found: Comparison) -> str:
    ways, legend = found["ways"], []
    norms = {name: way["norms"] for name, way in ways.items() if way["norms"]}
    if any(way["interval"] for way in ways.values()):
        legend += [
            f"Speeds are against stock, with {CONFIDENCE:.0%} intervals from {found['rounds']} "
            "interleaved rounds. More --seconds narrow them.",
            "A difference is the largest from stock's results, which reach "
            f"{found['largest_output']:.3g}.",
        ]
    if norms:
        legend += [
            "The norms' times come from the profiler, and include the neighbours that either side "
            "fuses into them."
        ]
    inputs = ", ".join(f"{name} {list(shape)}" for name, shape in found["inputs"].items())
    tables = [_whole_runs(ways), *([_norms_alone(norms)] if norms else [])]
    return "\n\n".join([*tables, "\n".join([*legend, f"Inputs: {inputs}", *found["notes"]])])
