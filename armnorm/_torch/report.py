"""What patch() returns."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field


@dataclass(slots=True)
class Calls:
    """One patched module's calls so far."""

    served: int = 0
    fell_back: Counter[str] = field(default_factory=Counter)  # by reason


@dataclass(repr=False)
class Report:
    """Which modules were patched, which were skipped and why, and what became of their calls."""

    patched: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    calls: dict[str, Calls] = field(default_factory=dict)
    bypassed: list[str] = field(default_factory=list)  # the norms that a fast path does not call

    def __repr__(self) -> str:
        lines = [f"armnorm: {len(self.patched)} patched, {len(self.skipped)} skipped"]
        if self.patched:
            lines.append(f"  patched {_some_of(self.patched)}")
        skipped = defaultdict(list)
        for name, reason in self.skipped.items():
            skipped[reason].append(name)
        lines += [f"  skipped {_some_of(names)}: {reason}" for reason, names in skipped.items()]
        return "\n".join(lines + self._counts() + self._idle())

    def _counts(self) -> list[str]:
        served = sum(calls.served for calls in self.calls.values())
        fell_back = sum((calls.fell_back for calls in self.calls.values()), Counter[str]())
        if not (total := served + fell_back.total()):
            return []
        lines = [f"  served {served} of {total} calls"]
        for reason, count in fell_back.most_common():
            names = [name for name, calls in self.calls.items() if reason in calls.fell_back]
            lines.append(f"  {count} fell back in {_some_of(names)}: {reason}")
        return lines

    def _idle(self) -> list[str]:
        """The patched modules that no call has reached, with the likely cause."""
        idle = [name for name, calls in self.calls.items() if not (calls.served or calls.fell_back)]
        bypassed = [name for name in idle if name in self.bypassed]
        others = [name for name in idle if name not in self.bypassed]
        lines = []
        if others and len(idle) == len(self.calls):
            lines.append("  served no call so far; the model has not run, or torch.compile runs it")
        elif others:
            lines.append(f"  no call has reached {_some_of(others)}")
        if bypassed:
            lines.append(
                f"  no call has reached {_some_of(bypassed)}: "
                "the fast path of nn.TransformerEncoderLayer does not call its norms"
            )
        return lines


def _some_of(names: list[str]) -> str:
    shown = ", ".join(name or "(the model itself)" for name in names[: 2 if len(names) > 3 else 3])
    return f"{shown} and {len(names) - 2} more" if len(names) > 3 else shown
