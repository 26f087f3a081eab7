"""Importing what an optional part of armnorm needs."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def extra(name: str, requirement: str, user: str | None = None) -> Iterator[None]:
    """Turn a failed import inside the block into one that says what to install."""
    try:
        yield
    except ImportError as error:
        needs = f"{user} needs {requirement}" if user else f"armnorm.{name} needs {name}"
        raise ImportError(
            f"{needs}, which could not be imported ({error}). Install it with: "
            f'pip install "{requirement}" (or, in a clone of armnorm: pip install ".[{name}]")',
            name=name,
        ) from error
