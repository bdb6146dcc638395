"""From plain JSON values to a result. Only the format's own classes are ever built."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from econ_binary.errors import EconBinaryError, listing
from econ_binary.formula.contrasts import contrast_from
from econ_binary.formula.expression import Expression
from econ_binary.formula.interpreter import is_data
from econ_binary.formula.reading import Specification
from econ_binary.formula.transforms import SPLINES, FromPatsy
from econ_binary.numerics.links import LINKS, Link
from econ_binary.storage.absent import Absent
from econ_binary.storage.bounds import check_counts, check_spline, check_unfolding
from econ_binary.storage.expressions import listed_value, rebuilt
from econ_binary.storage.format import CLASSES, attributes, required_fields
from econ_binary.storage.values import KINDS, Json


class Reader:
    """Builds the objects in the file's order, so each can refer only to earlier ones."""

    def __init__(self, objects: list[Json], functions: Mapping[str, Any]) -> None:
        check_unfolding(objects)
        self.functions = functions
        self.subset: str | None = None  # known once the specification is read
        self.objects: list[Any] = []
        for written in objects:
            self.objects.append(self._object(written))

    def decode(self, written: Json) -> Any:
        if isinstance(written, list):
            return list(map(self.decode, written))
        if not isinstance(written, dict):
            return written
        [(tag, content)] = written.items()
        if tag == "object":
            return self.objects[range(len(self.objects)).index(content)]
        if tag == "absent":
            return Absent(self.subset)
        return KINDS[tag][2](content, self.decode)

    def _object(self, written: Json) -> Any:
        match written["class"]:
            case "Expression":
                return self._expression(written)
            case "Link":
                return (
                    LINKS[written["name"]] if written["built_in"] else self._link(written["name"])
                )
            case "Contrast":
                return contrast_from(written["kind"], self.decode(written["state"]))
            case "Spline":
                spline = FromPatsy(SPLINES[written["kind"]])
                spline.state = self.decode(written["state"])
                check_spline(spline.state)
                return spline
        kind: Any = CLASSES[written["class"]]
        fields = {name: self.decode(own) for name, own in written["fields"].items()}
        if strangers := fields.keys() - set(attributes(kind)):
            raise ValueError(f"a {written['class']} has no {listing(sorted(strangers))}")
        if lacking := required_fields(kind) - fields.keys():
            raise ValueError(f"a {written['class']} lacks the field {listing(sorted(lacking))}")
        check_counts(written["class"], fields)
        if issubclass(kind, tuple):
            return kind(**fields)
        built = object.__new__(kind)
        vars(built).update(_defaults(kind) | fields)
        if isinstance(built, Specification):
            self.subset = built.subset
        return built

    def _link(self, name: str) -> Link:
        if not isinstance(link := self.functions[name], Link):
            raise EconBinaryError(f"functions= must give an eb.Link for {name!r}.")
        return link

    def _expression(self, written: Json) -> Expression:
        code, columns = written["code"], written["columns"]
        if written.get("needs_rows"):
            rows: Any = Absent()
            return Expression(code, tuple(columns), "None", plain=False, whole=rows)
        borrowed = {name: listed_value(known) for name, known in written["listed"].items()}
        borrowed |= {name: self.decode(own) for name, own in written["constants"].items()}
        if not all(is_data(borrowed[name]) for name in written["constants"]):
            raise ValueError("a constant of the formula is not plain data")
        borrowed |= {name: self.functions[name] for name in written["functions"]}
        return rebuilt(code, columns, borrowed)


def _defaults(kind: type) -> dict[str, Any]:
    """A field that a later release adds with a default needs no migration."""
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return {f.name: f.default_factory() for f in fields if callable(f.default_factory)}
