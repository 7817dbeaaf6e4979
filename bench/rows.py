"""A line of the results: a figure, what it is compared with, and its target."""

from dataclasses import dataclass
from fractions import Fraction


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


@dataclass
class Row:
    """A target is for the ratio to `other` if there is one, and else for the value itself."""

    name: str
    value: float | None = None
    unit: str = ""
    against: str = ""
    other: float | None = None
    at_most: str = ""
    at_least: str = ""
    note: str = ""
    # `failed` or `skipped`, when there is no figure.
    outcome: str = ""
    # A bound on the value itself, beside the target for its ratio.
    limit: float | None = None
    # Rows that differ only in this share a line of the documented table.
    format: str = ""

    @property
    def ratio(self) -> float | None:
        return self.value / self.other if self.other else None

    @property
    def target(self) -> str:
        bound = f"≤ {self.at_most}" if self.at_most else self.at_least and f"≥ {self.at_least}"
        bound = bound and f"{bound}{'x' if self.against else ' ' + self.unit}".strip()
        return ", ".join(filter(None, [bound, self.limit and f"≤ {self.amount(self.limit)}"]))

    @property
    def verdict(self) -> str:
        if self.outcome or not self.target:
            return self.outcome
        if self.limit and self.value > self.limit:
            return "missed"
        if not (self.at_most or self.at_least):
            return "met"
        figure = self.ratio if self.against else self.value
        if figure is None:
            return "no ratio"
        if self.at_most:
            return "met" if figure <= Fraction(self.at_most) else "missed"
        return "met" if figure >= Fraction(self.at_least) else "missed"

    def amount(self, value: float | None) -> str:
        return "" if value is None else f"{number(value)} {self.unit}".strip()
