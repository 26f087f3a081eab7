"""Benchmarks. `make bench` runs them as `python -m bench.NAME`; JSON goes to build/bench/."""

import json
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent.parent / "build/bench"


def save(name: str, results: Any) -> None:
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps(results, indent=1))


def load(name: str) -> Any:
    return json.loads((RESULTS / f"{name}.json").read_text())
