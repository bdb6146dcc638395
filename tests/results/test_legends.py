"""Legends lie outside the data, and no class is painted over another."""

import pytest
from matplotlib import pyplot

import econ_binary as eb

PLOTS = {
    "boundary": lambda frame: eb.QDA("party ~ x + z", frame).fit().plot_boundary("x", "z"),
    "discriminants": lambda frame: eb.LDA("y ~ x + z", frame).fit().plot(),
    "curves": lambda frame: eb.MNLogit("party ~ x + region", frame).fit().plot("x", by="region"),
    "validation": lambda frame: eb.cross_validate(eb.LDA("y ~ x", frame), folds=2).plot(),
}


@pytest.mark.parametrize("name", PLOTS)
def test_the_legend_lies_under_the_axis_and_inside_the_figure(frame, name):
    ax = PLOTS[name](frame)
    ax.figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent()
    assert 0 <= box.y0 < box.y1 <= ax.xaxis.label.get_window_extent().y0
    assert 0 <= box.x0 < box.x1 <= ax.figure.bbox.x1
    pyplot.close(ax.figure)


def test_a_boundary_shows_every_row_as_an_open_mark(frame):
    ax = PLOTS["boundary"](frame)
    marks = [own for own in ax.collections if hasattr(own, "get_sizes")]
    assert sum(len(own.get_offsets()) for own in marks) == len(frame)
    assert not any(len(own.get_facecolors()) for own in marks)
    pyplot.close(ax.figure)
