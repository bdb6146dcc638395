"""Coefficients that come from several fits, as crude and pooled ones do."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from econ_binary.inference.estimates import Estimates

if TYPE_CHECKING:
    from econ_binary.results.inference import InferenceResult


class OfSeveralFits(Estimates):
    """Each method calls that of the fits, with its options, and combines the answers."""

    _fits: list[InferenceResult[Any]]

    @abstractmethod
    def _of_each(self, method: str, variables: Sequence[Any], **options: Any) -> Estimates: ...

    def margins(self, *variables: str, **options: Any) -> Estimates:
        """Return average marginal effects, with the options of a fit's own method."""
        return self._of_each("margins", variables, **options)

    def odds_ratios(self, *variables: str, **options: Any) -> Estimates:
        """Return odds ratios, with the options of a fit's own method."""
        return self._of_each("odds_ratios", variables, **options)

    def hazard_ratios(self, *variables: str, **options: Any) -> Estimates:
        """Return hazard ratios, with the options of a fit's own method."""
        return self._of_each("hazard_ratios", variables, **options)

    def risk_ratios(self, *variables: str, **options: Any) -> Estimates:
        """Return risk ratios, with the options of a fit's own method."""
        return self._of_each("risk_ratios", variables, **options)

    def _shown_as(self, show: str) -> Estimates:
        if show == "coef":
            return self
        return self._of_each("margins" if show == "ame" else f"{show}_ratios", ())

    def _columns_read(self) -> set[Any]:
        return set().union(*(fit._columns_read() for fit in self._fits))
