"""How wide a table's columns are on paper, and where its long headings break."""

from __future__ import annotations

import textwrap

from econ_binary.report.document import Grid, positioned

NARROWEST_HEADING = 11  # characters: the width of a usual number with its stars
LONGEST_LABEL = 28  # characters, in a table that is short of room


def column_lengths(grid: Grid, wrapped: bool) -> list[int]:
    """Return each column's width in characters; ``wrapped`` breaks headings and long labels."""
    body = [row for row in grid.body if not row[0].title]
    lengths = []
    for column in zip(*body, strict=True):
        halves = [cell.halves() for cell in column if cell.aligned]
        numbers = sum(max(map(len, side)) for side in zip(*halves, strict=True))
        lengths.append(max(numbers, *(len(cell.text) for cell in column)))
    if wrapped:
        lengths[0] = min(lengths[0], LONGEST_LABEL)
    headings = [item for row in grid.header for item in positioned(row)]
    for start, cell in sorted(headings, key=lambda item: item[1].span):
        own = range(start, start + cell.span)
        room = room_for_heading(lengths, start, cell.span)
        lines = broken(cell.text, room) if wrapped else [cell.text]
        lacking = max(map(len, lines)) - sum(lengths[j] for j in own) - 2 * (cell.span - 1)
        for j in own:
            lengths[j] += max(-(-lacking // cell.span), 0)
    return lengths


def room_for_heading(lengths: list[int], start: int, span: int) -> int:
    return max(sum(lengths[start : start + span]) + 2 * (span - 1), NARROWEST_HEADING)


def broken(text: str, room: int) -> list[str]:
    return textwrap.wrap(text, room, break_long_words=False) or [""]
