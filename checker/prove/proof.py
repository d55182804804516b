"""What `prove` returns."""

from dataclasses import asdict, dataclass
from typing import Literal, TypeAlias

from ..search.report import Counterexample, as_plain_data

Status: TypeAlias = Literal["proved", "refuted", "unknown"]
OUTSIDE = "rounding and overflow, inputs that are not finite, sizes from 2^31 up, and other ranks and attributes"


@dataclass(frozen=True)
class Proof:
    """True if the claim is proved."""

    status: Status
    claim: str
    conditions: tuple[str, ...] = ()  # the claim is proved only for the inputs that meet them
    kinks: tuple[str, ...] = ()  # where a comparison in the forward program turns; the claim leaves those points out
    trusted: tuple[str, ...] = ()  # beyond what every proof trusts
    parts: int = 0  # how many distinct ops were proved one by one, if the program was not proved whole
    counterexample: Counterexample | None = None
    reason: str | None = None  # why it is unknown
    unused_rules: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.status == "proved"

    def __str__(self) -> str:
        return "\n".join([self._verdict(), *(f"never used: the rule {name}" for name in self.unused_rules)])

    def _verdict(self) -> str:
        if self.status == "refuted":
            return f"refuted: it is not so that {self.claim};\n{self.counterexample}"
        if self.status == "unknown":
            return f"unknown: {self.reason}\nneither a proof nor a counterexample was found; `check` can still test it"
        lines = [f"proved: {self.claim}"]
        if self.trusted:
            lines.append(f"by composition, from {self.parts} distinct ops")
        for title, items in (
            ("provided that", self.conditions),
            ("away from the kinks", self.kinks),
            ("trusting", self.trusted),
        ):
            if items:
                lines += [title, *(f"  {item}" for item in items)]
        return "\n".join([*lines, f"outside the claim: {OUTSIDE}"])

    def to_json(self) -> dict[str, object]:
        """Plain data, as a report's is."""
        return as_plain_data(asdict(self) | {"outside": OUTSIDE})
