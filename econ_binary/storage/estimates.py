"""`Estimates` in a file: effects, ratios, joined and pooled estimates, and those of a treatment."""

from __future__ import annotations

from collections.abc import Mapping

from econ_binary.common import Array
from econ_binary.estimation.keys import Change, Comparison, EstimateKey, Measure
from econ_binary.formula.terms import Atom, Wrapped
from econ_binary.inference.estimates import Estimates, Origin, Variances
from econ_binary.inference.quantities import Quantities
from econ_binary.notes import Note
from econ_binary.sample.outcome import Subject
from econ_binary.saving import LAYOUTS, saved_as
from econ_binary.storage.format import read_note, read_statistics, write_note, write_statistics
from econ_binary.storage.values import Codec, Json
from econ_binary.variance.covariance import Covariance

saved_as(None, "opening", "subject", "ending", "plural", "averages", "proportional", "on_index")(
    Measure
)
saved_as(None, "operator", "name", "event")(Subject)
saved_as(
    None,
    *("name", "term", "part", "variables", "role", "change", "alternative", "at", "by"),
    *("identified", "qualifier", "aliases", "comparison"),
)(EstimateKey)
saved_as(None, "code", "column", "power", "level", "base", "suffix", "among", "wraps")(Atom)
saved_as(None, "function", "name", "term")(Wrapped)
saved_as(None, "symbol", "ends", "usual")(Change)
saved_as(None, "later", "earlier", "columns")(Comparison)
saved_as(None, "classes_of", "statistics", "levels", "exponentials", "is_linear", "caveats")(Origin)
saved_as("estimates")(Estimates)

# The fields of `Quantities` that are written as they are.
_FIELDS = {
    "keys": list[EstimateKey],
    "values": Array,
    "jacobian": Array,
    "scales": list[str | None],
    "notes": list[Note],
    "nonlinear": bool,
    "derived": bool,
}


class EstimatesDocument:
    def __init__(self) -> None:
        self._codec = codec = Codec(
            {
                Note: (write_note, read_note),
                Quantities: (self._write_quantities, self._read_quantities),
            }
        )
        self._write, self._read = codec.write, codec.read

    def write(self, estimates: Estimates) -> dict[str, Json]:
        kind = next(base for base in type(estimates).__mro__ if base in LAYOUTS)
        return {
            "kind": LAYOUTS[kind].kind,
            "estimates": self._write(estimates._numbers, Quantities),
            "origin": self._write(estimates._own_origin),
            "statistics": write_statistics(self._codec, estimates, kind),
        }

    def read(self, sections: Mapping[str, Json]) -> Estimates:
        estimates: Estimates = self._read({"kind": sections["kind"]}, Estimates)
        numbers = self._read(sections["estimates"], Quantities)
        Estimates.__init__(estimates, numbers, None, self._read(sections["origin"], Origin))
        read_statistics(self._codec, estimates, sections["statistics"])
        return estimates

    def _write_quantities(self, quantities: Quantities) -> Json:
        write, own = self._write, quantities.on_own_point()[0]
        plain, fields = own.logarithms or own, dict(vars(own.covariance))
        blocks = fields.pop("blocks", None)
        return {name: write(getattr(plain, name), hint) for name, hint in _FIELDS.items()} | {
            "measure": write(own.measure),
            "logarithms": own.ratios,
            "df": write(own.df_by_estimate, Array),
            "covariance": write(Covariance(**fields)),
            "blocks": write(blocks, Array),
        }

    def _read_quantities(self, written: Json) -> Quantities:
        read = self._read
        fields = {name: read(written[name], hint) for name, hint in _FIELDS.items()}
        values, jacobian = fields["values"], fields["jacobian"]
        covariance = read(written["covariance"], Covariance)
        if jacobian.shape != (len(fields["keys"]), len(covariance.matrix)):
            raise ValueError("its estimates do not match their covariance")
        if (blocks := read(written["blocks"], Array | None)) is not None:
            covariance = Variances(**vars(covariance), blocks=blocks)
        quantities = Quantities(
            measure=read(written["measure"], Measure),
            covariance=covariance,
            recompute=lambda deviations: values + jacobian @ deviations,
            df_by_estimate=read(written["df"], Array | None),
            **fields,
        )
        is_ratio = read(written["logarithms"], bool)
        return quantities.exponentiated(quantities.measure) if is_ratio else quantities
