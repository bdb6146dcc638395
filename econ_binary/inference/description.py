"""Which standard errors some estimates have, and the words for that."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from econ_binary.errors import listing
from econ_binary.sampling.design import SurveySizes

_NAMES = {
    "nonrobust": "classical",
    "opg": "outer product of scores",
    "expected": "expected information",
    "given": "as given",
    "none": "none given",
    **dict.fromkeys(["HC0", "HC1", "HC2", "HC3"], "robust"),
}
_FLOORS = {"": "", "classical": ", with a floor", "uniform level": ", raised for a uniform level"}
_LONELY = {
    "certainty": "taken as certain",
    "centered": "centred at the overall mean",
    "scaled": "given the average variance",
}


@dataclass(frozen=True)
class StandardErrors:
    """``str`` describes them for a summary, and `for_table` for a table's note."""

    kind: str  # a cov_type. Another package's word for a kind that we lack prints as it is
    form: str = ""  # "Hessian" of classical errors, or such as "HC1" of robust ones
    clusters: dict[str, int | None] = field(default_factory=dict)  # with their counts, if known
    survey: SurveySizes | None = None
    replicates: int = 0
    floor: str = ""  # a key of _FLOORS
    unconditional: bool = False

    def __str__(self) -> str:
        design = self._clusters(str, counts=True)
        if survey := self.survey:
            design = f"{survey.psu_column} ({survey.psus:,} PSUs)"
            if survey.strata_column is not None:
                design += f" in {survey.strata_column} ({_strata(survey.strata)})"
            design += f", fpc {survey.fpc_column}" if survey.fpc_column else ""
            design += f", lonely PSUs: {survey.lonely}" if survey.lonely else ""
        text = f"from the survey design, {design}"
        if self.kind != "survey":
            text = self._method(design, self.form)
        return "unconditional, " * self.unconditional + text + _FLOORS[self.floor]

    def for_table(self, label: Callable[[str], str], counts: bool = True) -> str:
        """Describe a survey by its size, and not by its columns. ``label`` names the clusters."""
        design, details = self._clusters(label, counts), ""
        if survey := self.survey:
            strata = "" if survey.strata_column is None else f" in {_strata(survey.strata)}"
            details = f" ({survey.psus:,} PSUs{strata})" if counts else ""
            details += ", with a finite population correction" if survey.fpc_column else ""
            details += f", with single-PSU strata {_LONELY[survey.lonely]}" if survey.lonely else ""
            design = f"PSU{details}"
        if self.kind == "survey":
            text = (
                "unconditional and " * self.unconditional + f"based on the survey design{details}"
            )
        else:
            form = "" if self.kind == "nonrobust" else self.form
            text = "unconditional, " * self.unconditional + self._method(design, form)
        return text + _FLOORS[self.floor]

    def _clusters(self, label: Callable[[str], str], counts: bool) -> str:
        ways = (
            label(str(name)) + (f" ({count:,} clusters)" if counts and count else "")
            for name, count in self.clusters.items()
        )
        return listing(ways, "")

    def _method(self, design: str, form: str) -> str:
        by = f" by {design}" if design else ""
        if self.kind in ("cluster", "CR3"):
            return f"clustered{by}" + (", with CR3" if self.kind == "CR3" else "")
        if self.kind == "jackknife":
            return f"jackknife{by}"
        if self.kind == "bootstrap":
            drawn = f", resampling {design}" if design else ""
            return f"bootstrap, {self.replicates:,} replicates{drawn}"
        return _NAMES.get(self.kind, self.kind) + (f" ({form})" if form else "")


def _strata(count: int) -> str:
    return f"{count:,} {'stratum' if count == 1 else 'strata'}"
