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
    patched: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    calls: dict[str, Calls] = field(default_factory=dict)

    def __repr__(self) -> str:
        lines = [f"armnorm: {len(self.patched)} patched, {len(self.skipped)} skipped"]
        if self.patched:
            lines.append(f"  patched {_some_of(self.patched)}")
        skipped = defaultdict(list)
        for name, reason in self.skipped.items():
            skipped[reason].append(name)
        lines += [f"  skipped {_some_of(names)}: {reason}" for reason, names in skipped.items()]
        return "\n".join(lines + self._use())

    def _use(self) -> list[str]:
        idle = [name for name, calls in self.calls.items() if not (calls.served or calls.fell_back)]
        if len(idle) == len(self.calls):
            note = "  served no call so far; under torch.compile none reaches armnorm"
            return [note] if idle else []
        served = sum(calls.served for calls in self.calls.values())
        fell_back = sum((calls.fell_back for calls in self.calls.values()), Counter[str]())
        lines = [f"  served {served} of {served + fell_back.total()} calls"]
        for reason, count in fell_back.most_common():
            names = [name for name, calls in self.calls.items() if reason in calls.fell_back]
            lines.append(f"  {count} fell back in {_some_of(names)}: {reason}")
        return [*lines, f"  no call has reached {_some_of(idle)}"] if idle else lines


def _some_of(names: list[str]) -> str:
    shown = ", ".join(name or "(the model itself)" for name in names[: 2 if len(names) > 3 else 3])
    return f"{shown} and {len(names) - 2} more" if len(names) > 3 else shown
