"""The joint covariance of estimates from several fits to the same or to overlapping rows."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from econ_binary.common import Array
from econ_binary.data.columns import id_text
from econ_binary.errors import DataError, EconBinaryError, level_text
from econ_binary.estimation.keys import EstimateKey, Measure
from econ_binary.inference.estimates import Estimates, Origin
from econ_binary.inference.joining import stacked
from econ_binary.inference.quantities import Quantities, Solved
from econ_binary.numerics import threads
from econ_binary.numerics.kernel import consecutive, mixed_scores
from econ_binary.numerics.matrix import BLOCK_ROWS, Block, Matrix
from econ_binary.numerics.partitions import InMemory, spans
from econ_binary.results.inference import InferenceResult
from econ_binary.sample.reading import Rows, Specification
from econ_binary.sample.sample import Part, Sample
from econ_binary.sampling.design import SamplingDesign
from econ_binary.sampling.replicated import ReplicatedDesign
from econ_binary.variance.covariance import Covariance, influence_with_totals
from econ_binary.variance.options import CovarianceOptions
from econ_binary.variance.sandwich import Influence

PURPOSE = "jointly()"
MOST_CELLS = 100_000_000  # rows × estimates


def jointly(parts: Mapping[str, Any]) -> Estimates:
    """Join estimates from several fits, with their covariance across the fits.

    Each row's influence on every estimate is lined up by the frame's index, and one variance is
    taken through the fits' clusters or survey design. As in Stata's ``suest``, classical standard
    errors become robust, and those of the bootstrap become a sandwich.

    Parameters
    ----------
    parts : dict
        From a name to a result, or to its effects or ratios. The name becomes the setting
        ``model`` of each row, as in ``"educ@model=short"``.

    Examples
    --------
    >>> short = eb.Logit("inlf ~ educ", mroz).fit()
    >>> both = eb.jointly({"short": short.margins("educ"), "long": res.margins("educ")})
    >>> round(both.wald_test(equal=True).pvalue, 2)
    0.72
    """
    if not isinstance(parts, Mapping) or len(parts) < 2:
        raise EconBinaryError(
            "jointly() takes a dict of two or more, as in {'short': a.margins(), 'long': "
            "b.margins()}."
        )
    each = [estimates_in(part, PURPOSE) for part in parts.values()]
    numbers = [estimates._numbers for estimates in each]
    for name, part in zip(parts, numbers, strict=True):
        if part.solved is None:
            raise DataError(
                f"jointly() needs the rows of one fit behind `{name}`. Loaded, pooled, joined or "
                "given estimates have none, and an event study is two fits. Give it the fits "
                "themselves, or their effects."
            )
    if len({(part.ratios, part.tested) for part in numbers}) > 1:
        raise EconBinaryError("Ratios, predictions and other estimates cannot be joined together.")
    members = [_Member.of(str(name), part) for name, part in zip(parts, numbers, strict=True)]
    joint = stacked([member.quantities for member in members], _covariance(members))
    measure = _shared_measure([part.measure for part in numbers])
    return Estimates(replace(joint, measure=measure), None, shared_origin(each))


def estimates_in(part: Any, purpose: str) -> Estimates:
    if isinstance(part, InferenceResult):
        return part._estimates
    if not isinstance(part, Estimates):
        raise EconBinaryError(
            f"{purpose} takes results that have standard errors, or their effects and ratios, not "
            f"a {type(part).__name__}."
        )
    return part


def shared_origin(each: Sequence[Estimates]) -> Origin:
    """Keep what holds for all the fits."""
    first, *others = origins = [estimates._origin_of_rows for estimates in each]
    statistics = {
        name: value
        for name, value in first.statistics.items()
        if all(o.statistics.get(name) == value for o in others)
    }
    same_link = all(other.exponentials == first.exponentials for other in others)
    return replace(
        first,
        statistics=statistics,
        exponentials=first.exponentials if same_link else {},
        is_linear=all(origin.is_linear for origin in origins),
        caveats=list(dict.fromkeys(note for origin in origins for note in origin.caveats)),
    )


def _shared_measure(measures: Sequence[Measure]) -> Measure:
    first = measures[0]
    if all(measure == first for measure in measures):
        return first
    if all(measure.in_table == first.in_table for measure in measures):
        return replace(first, opening=first.in_table.capitalize(), subject=None, ending="")
    return Measure("Estimates", averages=next(filter(None, (m.averages for m in measures)), None))


@dataclass(frozen=True)
class _Member:
    """One fit's estimates on a point of their own, whose Jacobian in the fit's point is given."""

    name: str
    quantities: Quantities
    jacobian: Array
    solved: Solved

    @staticmethod
    def of(name: str, quantities: Quantities) -> _Member:
        assert quantities.solved is not None

        def named(part: Quantities) -> Quantities:
            keys = [_of_model(key, name) for key in part.keys]
            return replace(part, keys=keys, logarithms=part.logarithms and named(part.logarithms))

        return _Member(name, *named(quantities).on_own_point(), quantities.solved)

    @property
    def covariance(self) -> Covariance:
        return self.quantities.covariance

    def _counted(self, sample: Sample) -> Sample:
        """Independent trials are each a unit."""
        return (
            sample.by_class() if self.covariance.by_trial or self.covariance.classical else sample
        )

    @cached_property
    def design(self) -> SamplingDesign:
        """Over the rows that its estimates rest on."""
        sample = self.solved.rows or self.solved.equations.sample
        return self.covariance.design_of(self._counted(sample))

    @cached_property
    def influence(self) -> Influence:
        equations = self.solved.equations
        own = self.covariance.design_of(self._counted(equations.sample))
        totals = self.jacobian.shape[1] - len(equations.point)
        return influence_with_totals(equations, own, self.design, totals)

    @property
    def part(self) -> Part:
        return self.design.sample.parts.whole(PURPOSE)

    def by_row(self) -> Array:
        """Return n × m: each row's influence, with its weight and the estimator's own factor."""
        block, loadings = self.part.block, self.jacobian @ self.influence.bread
        if len(block) * len(loadings) > MOST_CELLS:
            raise DataError(
                f"jointly() holds a number for each row and estimate, and the limit is "
                f"{MOST_CELLS:,}. Join fewer estimates, as with margins('x')."
            )
        factor = self.design.factor(self.solved.equations.cluster_factor(self.design))
        scores = self.influence.scores

        def of_rows(run: Block) -> Array:
            weights = run.row_weights * np.sqrt(factor)
            return np.asarray(mixed_scores(scores(run), loadings) * weights)

        if self.design.sample.spec.units.independent:  # a unit's score needs all its rows
            return of_rows(block).T
        runs = threads.each(lambda rows: of_rows(block.take(rows)), spans(len(block), BLOCK_ROWS))
        return np.hstack(list(runs)).T

    def by_cluster(self) -> pd.DataFrame:
        """Return how leaving out each cluster changes the estimates."""
        clusters = self.design.clusters[0]
        changes = self.influence.leaving_out(clusters)[0] @ self.jacobian.T
        ids = list(map(_spelled_id, clusters.labels))
        return pd.DataFrame(changes, pd.Index(ids, tupleize_cols=False))


def _of_model(key: EstimateKey, name: str) -> EstimateKey:
    if key.comparison:
        key = replace(key, comparison=None)
    return replace(key, by=(*key.by, ("model", name)))


def _design_options(member: _Member) -> CovarianceOptions:
    """Return what makes the rows dependent, whichever formula the fit chose for that."""
    covariance = member.covariance
    if covariance.serial:
        return replace(covariance.options, lags=covariance.serial.lags)
    unit = member.solved.equations.sample.spec.units.independent
    named = covariance.options.clusters if covariance.survey else list(covariance.clusters)
    options = replace(covariance.options, kind=None, reps=None, seed=None)
    if options.replicate_weights is not None:
        return options
    return replace(options, cluster=named or (unit and [unit]))


def _spelled_id(label: Any) -> Any:
    """One frame may hold as text the ids that another holds as numbers or dates."""
    if isinstance(label, tuple):
        return tuple(map(_spelled_id, label))
    return level_text(id_text(label))


def _require_matching_ids(first: _Member, other: _Member) -> None:
    """Clusters that differ only in their spelling would count as independent."""
    for ours, theirs in zip(first.design.clusters, other.design.clusters, strict=False):
        if len({(str(way.labels.dtype), way.labels.inferred_type) for way in (ours, theirs)}) == 1:
            continue
        a, b = (set(map(_spelled_id, way.labels)) for way in (ours, theirs))
        if not (a <= b or b <= a or all(str(label).isdigit() for label in a | b)):
            raise DataError(
                f"The frames of `{first.name}` and `{other.name}` hold `{ours.name}` in different "
                "types, so their clusters cannot be matched. Give it the same type in both."
            )


def _covariance(members: Sequence[_Member]) -> Covariance:
    options, remedy = _design_options(members[0]), "Give all fits the same clusters or design."
    for member in members[1:]:
        if _design_options(member) != options:
            if named := options.clusters or _design_options(member).clusters:
                remedy = f"Give all fits the same clusters, such as cluster={named[0]!r}."
            raise DataError(
                f"`{members[0].name}` has standard errors that are "
                f"{members[0].covariance.description}, and those of `{member.name}` are "
                f"{member.covariance.description}. {remedy}"
            )
        _require_matching_ids(members[0], member)
    covariances = [member.covariance for member in members]
    unconditional = all(covariance.unconditional for covariance in covariances)
    df = min(filter(None, (covariance.df for covariance in covariances)), default=None)
    if options.replicate_weights is not None:
        root = np.hstack([_replicates_by_name(member, members[0]) for member in members])
        return replace(covariances[0], matrix=root.T @ root, root=root, unconditional=unconditional)
    jackknifed = any(covariance.kind in ("CR3", "jackknife") for covariance in covariances)
    if jackknifed and len(options.clusters) == 1 and not options.is_survey:
        changes = pd.concat([m.by_cluster() for m in members], axis=1).fillna(0).to_numpy()
        matrix = (1 - 1 / len(changes)) * changes.T @ changes
        clusters = {options.clusters[0]: len(changes)}
        return Covariance("CR3", matrix, df=df, clusters=clusters, unconditional=unconditional)
    sample = _lined_up(members, options)
    design = options.design_of(sample)
    matrix = design.variance(lambda block: [(block.designs[0], np.ones(len(block)))])
    kind = "survey" if design.survey else "hac" if design.serial else "cluster"
    if kind == "cluster" and not design.clusters:
        kind, matrix = "robust", matrix * sample.nobs / (sample.nobs - 1)
    return Covariance(
        kind,
        matrix,
        df=df,
        clusters=design.counts,
        options=options,
        survey=design.survey,
        serial=design.serial,
        unconditional=unconditional,
    )


def _replicates_by_name(member: _Member, first: _Member) -> Array:
    """A pattern takes the columns in each frame's own order."""
    own, wanted = (pd.Index(cast(ReplicatedDesign, m.design).columns) for m in (member, first))
    if set(own) != set(wanted):
        raise DataError(f"`{first.name}` and `{member.name}` have different replicate weights.")
    return cast(Array, np.asarray(member.covariance.root)[own.get_indexer(wanted)])


def _lined_up(members: Sequence[_Member], options: CovarianceOptions) -> Sample:
    """Return the rows of all the fits as one sample, whose design holds their influences."""
    first = members[0].design.sample
    columns = list(options.columns(first))
    frames = [member.part.rows.frame for member in members]
    starts = np.cumsum([0, *map(len, frames)])
    frame = pd.concat([each[columns] for each in frames], ignore_index=True)
    for name in columns if options.clusters else ():
        types = {each[name].dtype for each in frames}
        if len(types) > 1 and not all(map(is_numeric_dtype, types)):
            frame[name] = frame[name].astype(object).map(_spelled_id, na_action="ignore")
    if options.clusters or options.time is not None:  # totals by cluster need no matching of rows
        places = [np.arange(start, end) for start, end in itertools.pairwise(starts)]
    else:
        codes = _matched(members)
        # Codes are given in order of appearance, so a first appearance raises their maximum.
        frame = frame[np.diff(np.maximum.accumulate(codes), prepend=-1) > 0]
        places = np.split(codes, starts[1:-1])
    rows = [own[member.part.rows.positions] for own, member in zip(places, members, strict=True)]
    terms = [member.by_row() for member in members]
    weights = [member.design.weights for member in members]
    copies = None
    if any(each.repeats_units for each in weights) and not (options.clusters or options.time):
        rows, copies = _with_copies(members, rows)
    present = np.bincount(np.concatenate(rows)) > 0
    used, codes = np.flatnonzero(present), np.concatenate(rows)
    codes = codes if present.all() else (np.cumsum(present) - 1)[codes]
    joint = np.zeros((len(used), sum(each.shape[1] for each in terms)))
    corners = zip(
        consecutive(list(map(len, rows))), consecutive([t.shape[1] for t in terms]), strict=True
    )
    for (down, across), own in zip(corners, terms, strict=True):
        joint[:, across] = np.transpose([np.bincount(codes[down], x, len(used)) for x in own.T])
    nobs = len(used)
    if copies is not None:
        counts = np.zeros(len(used))
        counts[codes] = copies
        joint, nobs, used = joint / np.sqrt(counts)[:, None], round(counts.sum()), used // 2
    part = Part(Rows(frame, used, {}), Block((Matrix.of(joint),), np.zeros(len(used))))
    spec = Specification((), ())
    coder = replace(first.coder, spec=spec)
    return Sample(coder, InMemory(part), columns, len(used), nobs, {})


def _with_copies(members: Sequence[_Member], rows: list[Array]) -> tuple[list[Array], Array]:
    """Return each unit's place and its copies. A row of trials holds a unit for each outcome."""
    weights = [member.design.weights for member in members]
    if len({(each.column, each.repeats_units) for each in weights}) > 1:
        raise DataError("jointly() needs the same freq_weights= or trials= in every fit.")
    by_trial = [m for m in members if m.solved.equations.sample.spec.weights.holds_trials]
    if len({member.design.sample.outcome.name for member in by_trial}) > 1:
        raise DataError(
            "Counts of different outcomes do not show which trials had both. Fit each with "
            "cov_type='robust', which takes the row as the unit."
        )
    places = [
        2 * own + (member.part.block.y.astype(int) if by_trial else 0)
        for own, member in zip(rows, members, strict=True)
    ]
    return places, np.concatenate([member.part.block.row_weights for member in members])


def _matched(members: Sequence[_Member]) -> Array:
    """Number the rows of all the frames, end to end, so that the same row has the same number."""
    frames = [member.part.rows.frame for member in members]
    first = frames[0]
    if all(
        len(frame) == len(first)
        and _same_rows(frame, first, 0.5 if frame.index.equals(first.index) else 1)
        for frame in frames[1:]
    ):
        return np.tile(np.arange(len(first)), len(frames))
    labels = pd.factorize(frames[0].index.append([frame.index for frame in frames[1:]]))[0]
    own = np.repeat(np.arange(len(frames)), list(map(len, frames)))
    repeats = pd.Series(labels).groupby([own, labels]).cumcount().to_numpy()
    codes = pd.factorize(labels * (repeats.max() + 1) + repeats)[0]
    for a, b in itertools.combinations(range(len(frames)), 2):
        _, ours, theirs = np.intersect1d(codes[own == a], codes[own == b], return_indices=True)
        indexes = [frames[i].index for i in (a, b)]
        if len({(tuple(index.names), index.dtype.kind == "O") for index in indexes}) > 1:
            raise DataError(
                f"The frames of `{members[a].name}` and `{members[b].name}` have different kinds "
                "of index, so their rows cannot be matched. Give both the same index."
            )
        if len(ours) and not _same_rows(frames[a].iloc[ours], frames[b].iloc[theirs]):
            raise DataError(
                f"The frames of `{members[a].name}` and `{members[b].name}` have the same index "
                "labels on different rows, so the rows cannot be matched. Give both models the "
                "whole frame with subset=, or filter a pandas frame and keep its index."
            )
    return np.asarray(codes)


def _same_rows(first: pd.DataFrame, second: pd.DataFrame, share: float = 0.5) -> bool:
    """Tell whether this share of the columns agree. Some may be recoded between the fits."""
    spaced = slice(None, None, max(len(first) // 200, 1))
    first, second = first.iloc[spaced], second.iloc[spaced]
    shared = first.columns.intersection(second.columns).drop(first.index.names, errors="ignore")
    pairs = [[rows[name].map(repr) for rows in (first, second)] for name in shared]
    agree = [np.array_equal(a, b) for a, b in pairs if len(a) == 1 or a.nunique() > 1]
    return sum(agree) >= share * len(agree) > 0
