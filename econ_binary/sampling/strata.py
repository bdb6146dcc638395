"""A survey's strata and primary sampling units (PSUs), counted on all rows of the user's frame."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.errors import DataError, counted, listing
from econ_binary.formula.frames import check_column
from econ_binary.formula.sample import Part, Sample
from econ_binary.sampling.clusters import Clusters, check_cluster_count
from econ_binary.sampling.units import require_constant


@dataclass(frozen=True)
class SurveyColumns:
    """The data columns that describe a survey. Any of them may be None."""

    strata: str | None  # None: the whole sample is one stratum
    psu: str | None  # None: each row is a PSU
    fpc: str | None

    @property
    def by_option(self) -> dict[str, str]:
        named = {"strata=": self.strata, "cluster=": self.psu, "fpc=": self.fpc}
        return {option: name for option, name in named.items() if name is not None}

    def read(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return each row's ``stratum``, ``psu`` and ``fpc``, with a blank label as missing."""
        columns = {
            "stratum": 0 if self.strata is None else _labels(frame[self.strata]),
            "psu": np.arange(len(frame)) if self.psu is None else _labels(frame[self.psu]),
            "fpc": 0.0 if self.fpc is None else _numbers(frame[self.fpc]),
        }
        return pd.DataFrame(columns, index=pd.RangeIndex(len(frame)))


@dataclass(frozen=True)
class Psus(Clusters):
    """Clusters whose ``labels`` are pairs of stratum and PSU: PSU 1 of two strata is two PSUs."""

    columns: SurveyColumns

    def codes(self, part: Part) -> Array:
        own = self.columns.read(part.rows.frame).iloc[part.rows.positions]
        return np.asarray(self.labels.get_indexer(_pairs(own)))


@dataclass(frozen=True)
class Strata:
    """The H strata in which a model has rows, with all the G PSUs that were sampled in them."""

    labels: pd.Index  # H
    psus: Psus
    of_psu: Array  # G: each PSU's stratum, as a position in the labels
    occupied: Array  # G: whether the model uses a row of the PSU
    rates: Array  # H: the share of the stratum's PSUs that were sampled; 0 without fpc

    @property
    def sizes(self) -> Array:
        """The PSUs in each stratum."""
        return np.bincount(self.of_psu)

    @property
    def lonely(self) -> Array:
        """Mark the strata with one PSU, unless that PSU is all that the stratum has."""
        return np.asarray((self.sizes == 1) & (self.rates < 1))


def find_strata(sample: Sample, columns: SurveyColumns) -> Strata:
    """Read the design. A row that the model leaves out still shows that its PSU was sampled."""
    for option, name in columns.by_option.items():
        check_column(name, sample.names, option)
    if columns.psu is None:
        sample.parts.whole("A survey design without cluster=")

    def merge(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
        both = pd.concat([first, second]).drop_duplicates()
        check_cluster_count(len(both), f"`{columns.psu}`")
        return both

    parts = sample.parts.reading(columns.by_option.values())
    found = parts.reduce(partial(_distinct, columns), merge)
    counts_psus = bool((found["fpc"] > 1).any())
    # A stratum without a row of the model adds no variance, and so no degree of freedom.
    found = found[found["stratum"].isin(found.loc[found["used"], "stratum"])]
    pairs = _pairs(found).unique()
    of_psu, labels = pd.factorize(pairs.get_level_values("stratum"))
    rates = _rates(found, labels, np.bincount(of_psu), counts_psus, columns)
    psus = Psus(columns.psu or "rows", pairs, columns)
    if unit := sample.spec.units.independent:
        part = sample.parts.whole("A model of grouped rows")
        require_constant(part.rows.columns, unit, psus.codes(part), "The stratum or the PSU")
    return Strata(labels, psus, of_psu, pairs.isin(_pairs(found[found["used"]])), rates)


def name_strata(labels: pd.Index, columns: SurveyColumns) -> str:
    """Return "stratum 3 of `region`", for a message."""
    if columns.strata is None:
        return "the sample"
    noun = "stratum" if len(labels) == 1 else "strata"
    return f"{noun} {listing(map(str, labels), '')} of `{columns.strata}`"


def _labels(column: pd.Series) -> Array:
    codes, labels = pd.factorize(column)
    blank = [i for i, label in enumerate(labels) if isinstance(label, str) and not label.strip()]
    # As objects, labels stay exact beside a missing one, and alike in every partition.
    values = np.append(np.asarray(labels, dtype=object), np.array([None]))
    values[blank] = None
    return np.asarray(values[codes])


def _numbers(column: pd.Series) -> Array:
    if not pd.api.types.is_numeric_dtype(column) or pd.api.types.is_bool_dtype(column):
        raise DataError(
            f"fpc=`{column.name}` must hold numbers: the count of PSUs in each stratum of the "
            "population, or the share of them that was sampled."
        )
    return column.to_numpy(dtype=float, na_value=np.nan)


def _pairs(rows: pd.DataFrame) -> pd.MultiIndex:
    return pd.MultiIndex.from_frame(rows[["stratum", "psu"]])


def _distinct(columns: SurveyColumns, part: Part) -> pd.DataFrame:
    """Return the combinations of ``stratum``, ``psu``, ``fpc`` and ``used`` in one partition."""
    rows = columns.read(part.rows.frame)
    used = np.zeros(len(rows), dtype=bool)
    used[part.rows.positions] = True
    for role, name in (("stratum", columns.strata), ("psu", columns.psu), ("fpc", columns.fpc)):
        if rows.loc[used, role].isna().any():
            raise DataError(
                f"The design column `{name}` is missing in rows that the model uses. Fill it in, "
                f"or drop those rows first: data.dropna(subset=['{name}'])."
            )
    return rows.assign(used=used).dropna(subset=["stratum", "psu"]).drop_duplicates()


def _rates(
    found: pd.DataFrame, labels: pd.Index, sizes: Array, counts_psus: bool, columns: SurveyColumns
) -> Array:
    """Return each stratum's sampling rate, from a column of rates or of population counts."""
    by_stratum = found["fpc"].groupby(labels.get_indexer(found["stratum"]))
    least, most = by_stratum.min().to_numpy(), by_stratum.max().to_numpy()
    subject = f"fpc=`{columns.fpc}`"
    if (varying := ~np.isclose(least, most, rtol=1e-6, atol=0)).any():
        raise DataError(
            f"{subject} varies within {name_strata(labels[varying], columns)}. It must be one "
            "number for each stratum: its PSUs in the population, or the share that was sampled."
        )
    if (least < 0).any():
        raise DataError(f"{subject} is negative in {name_strata(labels[least < 0], columns)}.")
    if not counts_psus:
        return np.asarray(most)
    if (short := most < sizes).any():
        first = int(np.argmax(short))
        raise DataError(
            f"{subject} is {most[first]:g} in {name_strata(labels[[first]], columns)}, where "
            f"{counted(int(sizes[first]), 'PSU')} were sampled. It has values above 1, so it is "
            "read as the count of PSUs in the population, which cannot be smaller. Give counts "
            "everywhere, or rates between 0 and 1 everywhere, and name the PSUs with cluster=."
        )
    return np.asarray(sizes / most)


def refuse_lonely(strata: Strata) -> None:
    """Name the strata whose variance cannot be estimated, with the choices."""
    if not strata.lonely.any():
        return
    where = name_strata(strata.labels[strata.lonely], strata.psus.columns)
    raise DataError(
        f"There is only one PSU in {where}, so the variance there cannot be estimated. If you "
        "filtered the data, give the model all rows and subset=. Otherwise merge such a stratum "
        "with a like one, or choose lonely='certainty' (it adds no variance), lonely='centered' "
        "(its PSU is compared with the mean of all) or lonely='scaled' (it adds the average of "
        "the other strata)."
    )
