"""The readable names of terms, and how the user's own spellings are read."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Any, TypeAlias

from econ_binary.errors import EconBinaryError, level_text, spelled, warn
from econ_binary.formula.constraints import squeezed
from econ_binary.formula.terms import (
    Atom,
    Key,
    Name,
    Term,
    Wrapped,
    comparison,
    is_switch,
    key_of,
    level_key,
    variable_of,
    whole_atom,
)
from econ_binary.report.latex import joined
from econ_binary.sample.outcome import Subject

# --------------------------------------------------------------------------------------------------
# Read terms that arrive as text: a statsmodels result's names, and the user's options.


UNKNOWN_BASE = "an unknown base"  # patsy's name for a dummy does not tell it


def parse_factor(code: str, columns: Collection[str] = ()) -> Atom:
    if code not in columns and (call := re.fullmatch(r"(mean|sd)\(([^[].*)\)", code)):
        return Wrapped(call[1], call[2], parse_term(call[2])).atom
    quoted = [name for _, name in re.findall(r"""Q\((['"])(.*?)\1\)""", code)]
    known = [name for name in columns if name in code]
    return whole_atom(code, [*known, *quoted, *re.findall(r"[^\W\d]\w*", code)])


def parse_term(text: str, columns: Collection[str] = ()) -> Term:
    """Read a design column's name in patsy's spelling. A name in ``columns`` stays whole."""
    if text in columns:
        return (Atom(text, text),)
    if text == "Intercept":
        return ()
    return tuple(_parse_atom(piece, columns) for piece in _pieces(text))


def _pieces(text: str, sign: str = ":") -> list[str]:
    """Split at each sign that stands outside brackets."""
    depth, parts = 0, [""]
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == sign and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return parts


def _parse_atom(piece: str, columns: Collection[str]) -> Atom:
    match = re.fullmatch(r"(Q\(.*?['\"]\)|[\w.]+\(.*?\)|[^[]+)\[(.*)\]", piece, re.DOTALL)
    if piece in columns or not match:
        return parse_factor(piece, columns)
    whole, inside = parse_factor(match[1], columns), match[2]
    if inside.startswith("T."):
        named = re.search(r"""[Tt]reatment\((?:\w+ ?= ?)?(['"])(.*?)\1\)""", match[1])
        base = named[2] if named else "False" if inside == "T.True" else UNKNOWN_BASE
        return replace(whole, level=inside.removeprefix("T."), base=base)
    return replace(whole, level=inside)


class Vocabulary:
    """Finds what the user means by a name in keep=, labels= and their like."""

    def __init__(self, terms: Iterable[tuple[str, Term, frozenset[Key]]]) -> None:
        """Take each term with its printed name and the keys that pick it."""
        self._printed: dict[str, Key] = {}
        self._keys: set[Key] = set()
        for printed, term, names in terms:
            self._printed.setdefault(printed, key_of(term))
            self._keys |= names
        self._variables = {name.variable for key in self._keys for name in key}
        self._loose = {loose_key(key): key for key in sorted(self._keys, key=str)}

    def key(self, text: str) -> Key:
        """Exact names come first. Otherwise spaces and patsy's wrappers are optional."""
        if text in self._variables:
            return (Name(text),)
        if text in self._printed:
            return self._printed[text]
        key = key_of(parse_term(text, self._variables))
        return key if key in self._keys else self._loose.get(loose_key(key), key)


def loose_key(key: Key) -> frozenset[Name]:
    """Return the key without the spaces in its expressions."""
    return frozenset(name._replace(variable=squeezed(name.variable)) for name in key)


# --------------------------------------------------------------------------------------------------
# A paper's dictionary of labels, and the readable name of a term: exper², region: west, a × b.


LabelDict: TypeAlias = Mapping[Any, Any]  # as the user writes it

_RAISED = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_TIMES = " × "
_CALL = re.compile(r"(?:np\.)?(log\w*|sqrt|exp|center|standardize)\((\w+)\)")  # of one column
_COMPONENT = re.compile(r"(sd|cor)\((.*) \| (.*)\)")  # of a multilevel model's variance


class Labels:
    """The user's ``labels=``, for one table, summary or plot.

    A key is a data column, a term as a formula spells it, or any text as it prints. A nested dict
    names a column's values, and its key None the column itself. With no dictionary, every method
    gives the plain readable name.

    It remembers what it was asked for. Used in a ``with`` block, it warns at the end of each unused
    key that nearly matches something left unlabelled. Keys in ``columns``, the names in the user's
    data, are never taken for typos.
    """

    def __init__(self, given: LabelDict | None = None, columns: Iterable[Any] = ()) -> None:
        if not isinstance(given, Mapping | None):
            raise EconBinaryError(f"labels= takes a dict, not a {type(given).__name__}.")
        self._texts: dict[str, str] = {}
        self._values: dict[str, dict[str, str]] = {}
        self._used = set(map(str, columns))
        self._unlabelled: set[str] = set()
        for key, label in (given or {}).items():
            name = key if isinstance(key, str) else level_key(key)
            by_level = label if isinstance(label, Mapping) else {None: label}
            for value, text in _checked(name, by_level).items():
                if value is None:
                    self._texts[name] = text
                else:
                    self._values.setdefault(name, {})[level_key(value)] = text

    def __bool__(self) -> bool:
        return bool(self._texts or self._values)

    def __enter__(self) -> Labels:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            self._warn_of_typos()

    def text(self, text: str) -> str:
        """Label a data column, or anything else that prints."""
        return self._find(text) or text

    def heading(self, before: str, subject: Subject | None, after: str = "") -> str:
        """Label a title or an axis that has a probability in it: "Effects on P(y = 1)"."""
        if subject is None:
            return self.text(before + after)
        inside = self.text(subject.name)
        if subject.event is not None:
            inside = self.setting(subject.name, subject.event)
        plain = f"{before}{subject}{after}"
        return (
            self._texts.get(plain) and self.text(plain)
        ) or f"{before}{subject.around(inside)}{after}"

    def value(self, variable: str, value: Any) -> str:
        """Label one value of a column, where the column's own name is not printed beside it."""
        return (
            self._find(f"{variable}: {level_key(value)}")
            or self._coded(variable, value)
            or _value_text(value)
        )

    def outcome(self, variable: str, value: Any) -> str:
        """Label a class or an equation, which the dictionary may also name without its column."""
        return self._find(level_text(value), level_key(value)) or self.value(variable, value)

    def setting(self, variable: str, value: Any) -> str:
        """Say that a column is held at a value: "city = 1"."""
        whole = self._find(f"{variable}: {level_key(value)}", f"{variable} = {_value_text(value)}")
        return whole or joined([self.text(variable), self.value(variable, value)], " = ")

    def term(self, term: Term, printed: str = "", compared: Collection[str] = ()) -> str:
        """Name a term from its atoms.

        ``printed`` is its name in ``params``. The variables in ``compared`` show their base too.
        """
        label = None
        if printed in self._texts and printed not in map(variable_of, term):
            label = self._find(printed)
        if len(term) > 1:
            label = label or self._spelled(term)
        if label is None and self._texts:
            label = self._product(map(Labels()._word, term))
        if label is None:
            words = [self._word(atom) for atom in term] or [self.text("Intercept")]
            label = self._product(words) or joined(words, _TIMES)
        bases = [self._comparison(atom) for atom in term if variable_of(atom) in compared]
        return joined([label, " (", joined(bases, "; "), ")"]) if bases else label

    def _comparison(self, atom: Atom) -> str:
        if atom.base is not None and (base := self._coded(variable_of(atom), atom.base)):
            return joined(["vs ", base])
        return comparison(atom)

    def _word(self, atom: Atom) -> str:
        variable = variable_of(atom)
        ending = "" if atom.power == 1 else str(atom.power).translate(_RAISED)
        level = atom.suffix or None
        if atom.level is not None and not is_switch(atom):
            level = level_text(atom.level)
        if level is None and not ending:
            return self._dummy(atom) or self._spelled((atom,)) or self.factor(atom)
        plain = variable + ending if level is None else f"{variable}{ending}: {level}"
        short = plain if atom.level is None else f"{variable}{ending}: {level_key(atom.level)}"
        if label := self._spelled((atom,)) or self._find(plain, short):
            return label
        word = joined([self.factor(atom), ending])
        if level is not None:
            word = joined([word, self._coded(variable, level) or level], ": ")
        label = self._find(word) or word
        if word != plain:
            self._unlabelled -= {plain, word}
        return label

    def _dummy(self, atom: Atom) -> str | None:
        """A column whose labelled codes are 0 and 1 is a dummy, and reads as its level 1."""
        codes = self._values.get(variable_of(atom), {})
        for off, on in (("0", "1"), ("False", "True")):
            if set(codes) == {off, on}:
                whole = self._find(f"{variable_of(atom)}: {on}")
                return whole or joined([self.factor(atom), codes[on]], ": ")
        return None

    def factor(self, atom: Atom) -> str:
        """Label an atom's column or expression, without its power and level."""
        whole = Atom(atom.code, atom.column)
        if label := self._find(variable_of(atom)) or self._spelled((whole,)):
            return label
        if inner := atom.wraps:
            return joined([inner.function, "(", self.term(inner.term, inner.name), ")"])
        if atom.column is None and (component := _COMPONENT.fullmatch(atom.code)):
            return self._component(*component.groups())
        if (call := _CALL.fullmatch(variable_of(atom))) and (label := self._find(call[2])):
            return joined([call[1], "(", label, ")"])
        return variable_of(atom)

    def _component(self, function: str, effects: str, group: str) -> str:
        """Label the effects and the groups in "cor(Intercept, x | school)"."""
        names = [name.strip() for name in _pieces(effects, ",")]
        words = joined((self.term(parse_term(name), name) for name in names), ", ")
        return joined([function, "(", words, " | ", self.grouping(group), ")"])

    def grouping(self, name: str) -> str:
        """Label the groups of a random term, such as "school:room"."""
        return self._find(name) or joined(map(self.text, name.split(":")), ":")

    def _find(self, *texts: str) -> str | None:
        for text in texts:
            if text in self._texts:
                self._used.add(text)
                return self._texts[text]
        self._unlabelled.update(texts)
        return None

    def _coded(self, variable: str, value: Any) -> str | None:
        label = self._values.get(variable, {}).get(level_key(value))
        if label is not None:
            self._used.update([variable, f"{variable}: {level_key(value)}"])
            self._unlabelled.discard(f"{variable}: {level_key(value)}")
        return label

    @cached_property
    def _keys(self) -> dict[Key, str]:
        """The keys, read as terms of a formula. A column's own name outranks other spellings."""
        keys = {key_of(parse_term(text)): text for text in self._texts}
        return keys | {(Name(text),): text for text in self._texts}

    @cached_property
    def _loose_keys(self) -> dict[frozenset[Name], str]:
        return {loose_key(key): text for key, text in self._keys.items()}

    @cached_property
    def _products(self) -> dict[frozenset[str], str]:
        return {frozenset(text.split(_TIMES)): text for text in self._texts if _TIMES in text}

    def _spelled(self, term: Term) -> str | None:
        key = key_of(term)
        text = self._keys.get(key)
        if text is None and any(atom.column is None for atom in term):
            text = self._loose_keys.get(loose_key(key))
        return None if text is None else self._find(text)

    def _product(self, words: Iterable[str]) -> str | None:
        """Find an interaction as it prints, with its factors in any order."""
        factors = list(words)
        if len(factors) == 1:
            return None
        return self._find(self._products.get(frozenset(factors), _TIMES.join(factors)))

    def _warn_of_typos(self) -> None:
        keys = [*self._texts, *self._values]
        keys += [f"{name}: {code}" for name, codes in self._values.items() for code in codes]
        wanting = sorted(self._unlabelled - set(keys))
        for key in dict.fromkeys(key for key in keys if key not in self._used):
            if meant := next((text for text in wanting if _nearly(key, text)), None):
                warn(f"labels= has `{key}`, which is not used here. Did you mean `{meant}`?")


def _checked(name: str, labels: LabelDict) -> dict[Any, str]:
    """Leave out the empty labels, which Stata and SPSS files give to unlabelled columns."""
    for label in labels.values():
        if not isinstance(label, str | Real | None):
            raise EconBinaryError(
                f"labels= gives `{name}` a {type(label).__name__}. A label is text, or a dict from "
                "the column's values to text."
            )
    return {
        key: label if isinstance(label, str) else str(label)
        for key, label in labels.items()
        if label not in (None, "")
    }


def _value_text(value: Any) -> str:
    return spelled(value) if isinstance(value, float) else level_text(value)


def _nearly(key: str, text: str) -> bool:
    """Tell whether a key looks like a slip for the text. x1 and x2 are two names, and no slip."""
    if re.sub(r"[-\d.]", "", key) == re.sub(r"[-\d.]", "", text):
        return False
    ours, theirs = (re.split(r": ?| × ", words.casefold()) for words in (key, text))
    if len(ours) != len(theirs):
        return False
    for a, b in zip(ours, theirs, strict=True):
        matcher = difflib.SequenceMatcher(None, a, b)
        if matcher.real_quick_ratio() < 0.75 or matcher.ratio() < 0.75:
            return False
    return True
