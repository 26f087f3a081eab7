"""Modelled cycles of whole calls from Python, on the aarch64 wheel. bench.cycles has them too."""

import json
from pathlib import Path
from statistics import geometric_mean

from bench.report import table
from tools.cycles import CORES, Figures, measure

HERE = Path(__file__).parent
PEERS: dict[str, Figures] = json.loads((HERE / "peers.json").read_text())["calls"]
COLUMNS = ["instructions", *CORES]


def _ratio(figures: Figures, others: Figures) -> str:
    return f"{geometric_mean(figures[core] / others[core] for core in CORES):.2f}x"


def report() -> None:
    ours = measure(HERE / "call_regions.py")
    beside_peers = {label: ours.pop(label) for label in PEERS}
    table(
        "Whole calls from Python: instructions and modelled cycles (times as fast as any peer)",
        ["", *COLUMNS, "mean"],
        [
            [
                label,
                *(f"{figures[c]} ({PEERS[label][c] / figures[c]:.2f}x)" for c in COLUMNS),
                _ratio(PEERS[label], figures),
            ]
            for label, figures in beside_peers.items()
        ],
    )
    plain = next(iter(ours.values()))
    table(
        "One row of 768, in modelled cycles",
        ["", "instructions", "times as fast as the first"],
        [
            [
                f"`{label}`" if "(" in label else label,
                str(figures["instructions"]),
                _ratio(plain, figures),
            ]
            for label, figures in ours.items()
        ],
    )


def report_integers() -> None:
    ours = measure(HERE / "call_regions.py", "integers")
    rows: dict[str, list[str]] = {}
    for label, figures in ours.items():
        if not label.endswith("astype"):
            given = label.split()[0]
            rows.setdefault(given, [given]).append(_ratio(ours[f"{label} astype"], figures))
    table(
        "Layer norm of 32x128 integers: times as fast as astype and then armnorm, modelled",
        ["", "float32, rows", "float32, columns", "float64, rows", "float64, columns"],
        list(rows.values()),
    )


if __name__ == "__main__":
    report()
