"""What a rewrite did."""

from dataclasses import dataclass


@dataclass(repr=False)
class Report:
    """The nodes of a rewritten model, by their names. Printing a report gives a summary."""

    replaced: list[str]
    skipped: dict[str, str]  # with the reason why each norm stays
    rewritten_before: list[str]  # the nodes that were armnorm's already

    def __repr__(self) -> str:
        lines = [f"armnorm: {len(self.replaced)} replaced, {len(self.skipped)} skipped"]
        if count := len(self.rewritten_before):
            lines += [f"  the model was rewritten before: armnorm already has {count} of its nodes"]
        lines += [f"  skipped {name}: {reason}" for name, reason in self.skipped.items()]
        return "\n".join(lines)
