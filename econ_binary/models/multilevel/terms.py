"""The random terms on their rows: how their groups lie, and what their parameters are called."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from econ_binary.common import Array
from econ_binary.data.columns import combination_codes
from econ_binary.errors import DataError, listing
from econ_binary.estimation.parameters import Parameter, ParameterMap
from econ_binary.models.multilevel.likelihood import RandomPart
from econ_binary.numerics.groups import Groups
from econ_binary.numerics.kernel import CONSTANT, consecutive
from econ_binary.numerics.linalg import block_diagonal, independent_columns
from econ_binary.numerics.matrix import Block
from econ_binary.sample.reading import Rows
from econ_binary.sample.sample import Sample
from econ_binary.saving import saved_as

BOUNDARY = 1e-6  # Newton's steps approach an entry of zero in Λ without reaching it


@saved_as(None, "group", "columns", "design", "correlated")
@dataclass(frozen=True)
class RandomTerm:
    """One term such as ``(1 + x | a:b)``."""

    group: str
    columns: tuple[str, ...]  # the data columns of its groups
    design: int | None  # the number of its design; None for an intercept alone
    correlated: bool = True

    def names(self, sample: Sample) -> list[str]:
        return ["Intercept"] if self.design is None else sample.designs[self.design].names

    def z(self, block: Block) -> Array:
        """Return n × q."""
        return (
            np.ones((len(block), 1))
            if self.design is None
            else block.designs[self.design].toarray()
        )

    def groups(self, rows: Rows) -> Groups:
        codes, labels = combination_codes([rows.series(name) for name in self.columns])
        return Groups(codes, len(labels), labels)

    def entries(self, size: int) -> Array:
        """Return the rows and the columns of the entries of its Λ, column by column."""
        if not self.correlated:
            return np.array(np.diag_indices(size))
        return np.array(np.triu_indices(size))[::-1]


@saved_as("variance components", "expansions")
@dataclass(frozen=True)
class Components:
    """From the entries of each term's Λ to its standard deviations, and then its correlations."""

    expansions: list[Array]  # for each term, q × q × its entries: Λ for the columns as they are

    def __call__(self, entries: Array) -> Array:
        values = []
        spans = consecutive([expansion.shape[2] for expansion in self.expansions])
        for expansion, span in zip(self.expansions, spans, strict=True):
            root = expansion @ entries[span]
            covariance = root @ root.T
            deviations = np.sqrt(covariance.diagonal())
            values.append(deviations)
            if expansion.shape[2] > len(root):
                a, b = np.triu_indices(len(root), 1)
                with np.errstate(all="ignore"):
                    correlations = covariance[a, b] / (deviations[a] * deviations[b])
                is_perfect = np.abs(correlations.real) > 1 - 1e-14
                if len(root) > 2 and np.iscomplexobj(root) and _is_singular(root.real):
                    correlations = correlations.real  # on this boundary they cannot vary freely
                values.append(np.where(is_perfect, np.sign(correlations.real), correlations))
        return np.concatenate(values)


def _is_singular(root: Array) -> bool:
    sizes = np.linalg.norm(root, axis=1, keepdims=True)
    return bool(not sizes.all() or np.linalg.matrix_rank(root / sizes, 1e-4) < len(root))


def nests_in(finer: Groups, coarser: Groups) -> bool:
    return not finer.varies(coarser.codes).any()


@dataclass(frozen=True)
class Structure:
    """The terms on a sample's rows. Each list has an entry for each, in the formula's order."""

    terms: Sequence[RandomTerm]
    groups: list[Groups]
    names: list[list[str]]
    z: list[Array]  # n × q, times the whitening
    whitenings: list[Array]  # make the columns of unit size, and if they are correlated orthogonal

    @staticmethod
    def of(sample: Sample, terms: Sequence[RandomTerm]) -> Structure:
        part = sample.parts.whole("A multilevel model")
        groups = list({t.columns: t.groups(part.rows) for t in terms}.items())
        by_term = [dict(groups)[term.columns] for term in terms]
        names, raw = [t.names(sample) for t in terms], [t.z(part.block) for t in terms]
        root = np.sqrt(part.block.row_weights / part.block.total_weight)[:, None]
        for term, own in zip(terms, by_term, strict=True):
            alike = [i for i, g in enumerate(by_term) if np.array_equal(g.codes, own.codes)]
            columns = [name for i in alike for name in names[i]]
            kept = independent_columns(np.hstack([raw[i] for i in alike]), 1e-9)[0]
            if len(kept) < len(columns):
                same = listing(dict.fromkeys(terms[i].group for i in alike))
                raise DataError(
                    f"The random effect of {listing(np.delete(columns, kept))} for {same} repeats "
                    "another one of the same groups, or is zero in every row. Remove it. A term "
                    f"has an intercept unless it starts with 0, as in (0 + x | {term.group})."
                )
        whitenings = [
            independent_columns(z * root, 1e-12)[1]
            if term.correlated
            else np.diag(1 / np.linalg.norm(z * root, axis=0))
            for term, z in zip(terms, raw, strict=True)
        ]
        whitened = [z @ whitening for z, whitening in zip(raw, whitenings, strict=True)]
        return Structure(terms, by_term, names, whitened, whitenings)

    @cached_property
    def from_coarsest(self) -> list[int]:
        """The terms in the order of their coordinates. Those of the same groups are adjacent."""
        first = [
            next(i for i, g in enumerate(self.groups) if np.array_equal(g.codes, own.codes))
            for own in self.groups
        ]
        return sorted(range(len(first)), key=lambda i: (self.groups[i].count, first[i]))

    @cached_property
    def is_nested(self) -> bool:
        ordered = (self.groups[i] for i in self.from_coarsest)
        return all(nests_in(finer, coarser) for coarser, finer in itertools.pairwise(ordered))

    @cached_property
    def top(self) -> int | None:
        """The term whose groups hold those of all others, and so are independent."""
        coarsest = self.from_coarsest[0]
        return coarsest if all(nests_in(g, self.groups[coarsest]) for g in self.groups) else None

    @cached_property
    def coordinates(self) -> list[Array]:
        spans = consecutive([len(self.names[i]) for i in self.from_coarsest])
        by_term = dict(zip(self.from_coarsest, spans, strict=True))
        return [np.arange(by_term[i].start, by_term[i].stop) for i in range(len(self.terms))]

    @cached_property
    def entries(self) -> list[Array]:
        return [
            term.entries(len(names)) for term, names in zip(self.terms, self.names, strict=True)
        ]

    def random_part(self) -> RandomPart:
        order = self.from_coarsest
        return RandomPart(
            np.vstack([self.z[i].T for i in order]),
            np.array([self.groups[i].codes for i in order for _ in self.names[i]]),
            np.hstack([own[at] for own, at in zip(self.coordinates, self.entries, strict=True)]),
            self.is_nested,
        )

    def whitening(self) -> Array:
        """Return D × D: what turns Λu into the effects of the columns as they are."""
        return block_diagonal([self.whitenings[i] for i in self.from_coarsest])

    def parameter_map(self, fixed: ParameterMap, name: str | None) -> ParameterMap:
        """Append q × q coefficients for each term: the columns of its Λ, for the raw z.

        As many of them as Λ has entries stand for the standard deviations and the correlations.
        ``name`` is that of a lone standard deviation, if it has one of its own.
        """
        parameters, transforms, expansions = list(fixed.parameters), [fixed.transform], []
        for term, names, whitening, (a, b) in zip(
            self.terms, self.names, self.whitenings, self.entries, strict=True
        ):
            size, shown = len(names), b * len(names) + a
            expansion = whitening[:, None, a] * (np.arange(size)[:, None] == b)
            transforms.append(expansion.swapaxes(0, 1).reshape(size**2, -1))
            expansions.append(expansion @ np.linalg.inv(transforms[-1][shown]))
            reported = [(name or f"sd({own} | {term.group})", "size") for own in names]
            if term.correlated:
                pairs = itertools.combinations(names, 2)
                reported += [(f"cor({x}, {y} | {term.group})", "atanh") for x, y in pairs]
            own = [
                Parameter(f"({term.group}: {j})", role="other", estimated=False)
                for j in range(size**2)
            ]
            for place, (label, scale) in zip(shown, reported, strict=True):
                own[place] = Parameter(label, role="aux", scale=scale)
            parameters += own
        added = len(parameters) - len(fixed.parameters)
        is_correlated = any(p.scale == "atanh" for p in parameters)
        return ParameterMap(
            parameters,
            block_diagonal(transforms),
            Components(expansions) if is_correlated else None,
            None if fixed.null is None else np.pad(fixed.null, [(0, added), (0, 0)]),
        )

    @property
    def sources(self) -> list[int]:
        """The design behind each of the predictor's loadings."""
        return [
            CONSTANT if term.design is None else term.design
            for term, names in zip(self.terms, self.names, strict=True)
            for _ in names
        ]
