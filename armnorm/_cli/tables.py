"""Output for a terminal."""

import sys
from collections.abc import Container, Sequence


def aligned(rows: Sequence[Sequence[str]], figures: Container[int]) -> str:
    """Rows as a table. The columns with these indices are set to the right, and the rest left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if index in figures else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def show_progress(text: str) -> None:
    """Show a line that the next one overwrites. A log or a pipe gets none."""
    if sys.stderr.isatty():
        print(text.ljust(40), end="\r", file=sys.stderr, flush=True)
