"""Draw docs/speed.png from what bench.cycles and bench.wall last measured."""

from pathlib import Path
from statistics import geometric_mean
from typing import Any

from matplotlib.figure import Figure

from bench import load
from tools.cycles import CORES

CORE_NAMES = ["Cortex-A53", "Cortex-A55", "Cortex-A72", "Neoverse N1", "Neoverse V2"]
COLOURS = ["#1f6fb2", "#e8912d"]


def draw(axes: Any, title: str, labels: list[str], series: dict[str, list[float]]) -> None:
    for index, (name, gains) in enumerate(series.items()):
        places = [place + 0.38 * index - 0.19 for place in range(len(labels))]
        bars = axes.bar(places, gains, 0.36, label=name, color=COLOURS[index])
        axes.bar_label(bars, fmt="%.1f", fontsize=9)
    axes.axhline(1, color="0.25", linestyle="--", linewidth=1)
    axes.set_xticks(range(len(labels)), labels, fontsize=9)
    axes.set_title(title, fontsize=10)
    axes.margins(y=0.2)
    axes.legend(frameon=False, ncols=2, loc="upper left", fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    cycles, wall = load("cycles"), load("wall")
    figure = Figure(figsize=(11, 3.7), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    left.set_ylabel("times as fast")

    def modelled(name: str) -> list[float]:
        cases = [
            gains for label, gains in cycles.items() if label.startswith(name) and "," not in label
        ]
        return [geometric_mean(gains[core] for gains in cases) for core in CORES]

    title = "NEON kernel against the best NEON peer\nmodelled cycles, geometric mean of 7 shapes"
    draw(
        left,
        title,
        CORE_NAMES,
        {"layer norm": modelled("layer_norm"), "RMS norm": modelled("rms_norm")},
    )

    results = wall["seconds"]
    title = (
        "float32 layer norm from Python, one thread\nwall time on {cpu}, {backend} backend".format(
            **wall["machine"]
        )
    )
    peers = {
        name: [seconds[name] / seconds["armnorm"] for seconds in results.values()]
        for name in ("torch", "ONNX Runtime")
    }
    draw(right, title, list(results), {f"against {name}": gains for name, gains in peers.items()})
    figure.savefig(Path(__file__).parent.parent / "docs/speed.png", dpi=110)


if __name__ == "__main__":
    main()
