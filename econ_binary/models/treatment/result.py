"""What the results of treatments share: they are estimates, with the facts of their fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.errors import DataError, UnknownAttributeError
from econ_binary.inference.estimates import Estimates, Origin
from econ_binary.inference.quantities import Quantities
from econ_binary.models.base import is_declared
from econ_binary.notes import Note, noted
from econ_binary.report.document import Element, Facts
from econ_binary.results.base import FactList
from econ_binary.sample.sample import NoRowsError, Part, Sample
from econ_binary.sampling.clusters import Clusters
from econ_binary.sampling.design import SamplingDesign
from econ_binary.saving import stored


class TreatmentResult(Estimates):
    """Estimated effects. They go into tables, plots, tests, `jointly` and `pool` as they are."""

    _sample: Sample

    def _start(
        self, name: str, sample: Sample, numbers: Quantities, facts: FactList, notes: list[Note]
    ) -> None:
        covariance, spec = numbers.covariance, sample.spec
        statistics = {
            "model": name,
            "outcome": sample.outcome.name,
            "event": sample.outcome.labels[1],
            "nobs": sample.nobs,
            "mean": float(sample.class_weights.reshape(2, -1)[1].sum() / sample.nobs),
            **spec.weights.statistics(),
            **({"subset": spec.subset} if spec.subset else {}),
            **(covariance.survey.statistics() if covariance.survey else {}),
            "cov_type": covariance.kind,
            "clusters": min(covariance.clusters.values(), default=np.nan),
        }
        # The other notes name coefficients, which are not shown.
        notes = [*notes, *(note for note in covariance.notes if "labels" not in dict(note.facts))]
        numbers = replace(numbers, notes=[*numbers.notes, *map(noted, notes)])
        Estimates.__init__(self, numbers, None, Origin(columns=sample.names, statistics=statistics))
        dropped = [f"{n:,} {reason.in_summary}" for reason, n in sample.dropped.items() if n]
        rows = [("Rows used", f"{sample.rows_used:,}"), ("Rows dropped", ", ".join(dropped) or "0")]
        rows += [("Subset", spec.subset)] if spec.subset else []
        rows += spec.weights.facts(sample.nobs)
        rows += covariance.survey.facts() if covariance.survey else []
        titles = ("Formula", "Treatment's formula")
        formulas = list(zip(titles, (formula.text for formula in spec.formulas), strict=False))
        self._set(_sample=sample, _facts=[*formulas, *facts, *rows])

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if is_declared(type(self), name) and name not in vars(self):
                raise NoRowsError(
                    "This needs the rows of the data, and a loaded result holds none."
                )
            if name in ("margins", "predict", "wild_test", "odds_ratios"):
                raise UnknownAttributeError(
                    f"There is no `{name}` here: the result holds the effects already. Use "
                    "tidy(), conf_int() or wald_test()."
                )
            return object.__getattribute__(self, name)

    @stored("facts")
    def _facts(self) -> list[tuple[str, str]]:
        raise NoRowsError("The file lacks the facts of the fit.")

    @property
    def cov_type(self) -> str:
        """The kind of covariance."""
        return self._numbers.covariance.kind

    def glance(self) -> pd.DataFrame:
        """Return one row of facts of the fit."""
        return pd.DataFrame([self._origin.statistics])

    def _derived(self, numbers: Quantities) -> Estimates:
        return Estimates(numbers, None, self._origin)

    def _document(self) -> list[Element]:
        heading, *rest = super()._document()
        return [heading, Facts([self._facts]), *rest]


def require_several_clusters(design: SamplingDesign, group: Callable[[Part], Array]) -> None:
    """Refuse if all the treated rows, or all the others, lie in one cluster."""
    for clusters in design.clusters:

        def counts(part: Part, clusters: Clusters = clusters) -> Array:
            cells = group(part) * clusters.count + clusters.codes(part)
            return np.bincount(cells, minlength=2 * clusters.count).reshape(2, -1)

        occupied = np.count_nonzero(design.sample.parts.reading(clusters.sources).reduce(counts), 1)
        if occupied.min() < 2:
            raise DataError(
                f"All {'treated' if occupied[1] < 2 else 'untreated'} rows lie in one cluster of "
                f"`{clusters.name}`, so the effect cannot be told from what chance did to that "
                "cluster, and it has no standard error."
            )
