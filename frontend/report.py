"""What `explain` returns."""

from dataclasses import dataclass, field


@dataclass
class Report:
    """`compilations` counts the graphs that were compiled. `eager` says why each other part stayed Python."""

    compilations: int = 0
    eager: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        lines = [f"compilations: {self.compilations}", f"parts that run as Python: {len(self.eager)}"]
        return "\n".join([*lines, *(f"  {part}: {reason}" for part, reason in self.eager.items())])
