"""From what a fit tells its author to what a table's note tells a journal's reader."""

from __future__ import annotations

import re

_COUNT = r"[\d,]+"
_DESIGN = (
    rf"(design,|resampling|by) .+? \(({_COUNT} PSUs)\)(?: in .+? \(({_COUNT} strat(?:a|um))\))?"
)
_LONELY = {
    "certainty": "taken as certain",
    "centered": "centred at the overall mean",
    "scaled": "given the average variance",
}

# A message's opening, and the sentence that stands for it.
_FINDINGS = {
    r"Each p-value is for one comparison": "The tests are not adjusted for multiple comparisons.",
    r"These errors take the groups as given": (
        "Standard errors are conditional on the sampled groups, and leave out the sampling error "
        "of their fixed effects."
    ),
    r"The errors are NaN: they depend on the level": (
        "Standard errors are not reported, because the fixed effects fit each cluster's mean."
    ),
    r"The errors are NaN: they must take in": (
        "Standard errors are not reported, because they need the rows of the fit."
    ),
    rf"Averaged over ({_COUNT} rows?) of data=(.*)": r"The averages are over \1\2",
    r"Each row changes one column": "Each entry changes one variable, and holds the others fixed.",
}
_DROPPED = {
    "singletons": "alone in a group",
    "with no change of outcome in their group": "in groups whose outcome never changes",
    "predicted perfectly by the effects": "predicted perfectly by the fixed effects",
    "fitted outside (0, 1)": "with a fitted value outside (0, 1)",
}
_OPENINGS = ("A", "An", "The", "These", "Each", "With", "By", "Standard", "Simulation", "Averaged")


def finding(message: str) -> str:
    """Keep what was found, and leave out the remedy, which is for the author."""
    sentence = re.split(r"(?<=\.) (?=[A-Z`])", message, maxsplit=1)[0].replace("`", "")
    for opening, wording in _FINDINGS.items():
        if found := re.match(opening, sentence):
            return found.expand(wording)
    return re.sub(r"(;|, and) \w+(\(\)|=) .*", ".", sentence)  # a clause on a method or an option


def dropped(count: int, noun: str, reason: str) -> str:
    subject, verb = (noun, "is") if count == 1 else (f"{noun}s", "are")
    return f"{count:,} {subject} {_DROPPED.get(reason, reason)} {verb} dropped."


def within(place: str, sentence: str) -> str:
    """Confine a sentence to some columns. A name at its start keeps its capital."""
    if sentence.split(" ")[0] in _OPENINGS:
        sentence = sentence[0].lower() + sentence[1:]
    return f"In {place}, {sentence}"


def content(title: str) -> str:
    """Say in the plural what estimates of this title are. The note names their outcome apart."""
    text = re.split(r" on (?:P\(|E\(|each)", title[0].lower() + title[1:])[0]
    simple = r"\([^,|]*\)"  # a joint or conditional probability has to be spelled out
    for pattern, wording in (
        (rf"prediction( at the means)? of P{simple}", r"predicted probabilities\1"),
        (rf"prediction( at the means)? of E{simple}", r"predictions\1"),
        (rf"change( at the means)? in P{simple}", r"changes in the probability\1"),
        (rf"change( at the means)? in E{simple}", r"changes in the mean\1"),
        (rf"ratio of [PE]{simple}", "ratios"),
        (r"\b(prediction|change|ratio|interaction effect)\b(?!s)", r"\1s"),
        (r"ratios, from average", "ratios of average"),
    ):
        text = re.sub(pattern, wording, text, count=1)
    return text


def errors(description: str) -> str:
    """Describe a survey's errors by the size of its design, and not by the names of its columns."""

    def size(found: re.Match[str]) -> str:
        lead, psus, strata = found.groups()
        counts = f"{psus} in {strata}" if strata else psus
        return f"design ({counts})" if lead == "design," else f"{lead} PSU ({counts})"

    text = re.sub(_DESIGN, size, description)
    if text == description:
        return description
    text = text.replace(", from the survey", " and from the survey")
    text = text.replace("from the survey design", "based on the survey design")
    text = re.sub(r", fpc [^,]+", ", with a finite population correction", text)
    return re.sub(
        r", lonely PSUs: (\w+)",
        lambda found: f", with single-PSU strata {_LONELY.get(found[1], found[1])}",
        text,
    )
