import re

import numpy as np
import pytest

import pcjax
from pcjax.plots import viewer


def test_a_view_is_centred_upright_and_needs_no_network(tmp_path):
    points = np.array([[0, 0, 0], [0, 0.01, 0], [0, 0.02, 0], [np.nan, 0, 0]]) + 4.8e6
    link = '</script><a href="x">b</a>'
    shown = pcjax.view(points, ["a", link, "a", "lost"], up="y", title=link)
    first, second = shown.figure.data
    assert (first.name, second.name) == ('&lt;/script&gt;&lt;a href="x"&gt;b&lt;/a&gt;', "a")
    np.testing.assert_allclose(second.z, [-0.01, 0.01], atol=1e-6)
    shown.save(tmp_path / "view.html")
    page = (tmp_path / "view.html").read_text("utf-8")
    assert link not in page and not re.search(r"<script[^>]* src=", page) and len(page) > 1e6


def test_colours_meshes_and_large_clouds(monkeypatch):
    red = pcjax.Cloud(np.eye(3), {"colors": np.tile([1.0, 0, 0], (3, 1))})
    assert set(pcjax.view(red).figure.data[0].marker.color) == {"#ff0000"}
    assert len(pcjax.view(pcjax.Cloud(np.eye(3), faces=[[0, 1, 2]])).figure.data[0].x) == 10_000
    monkeypatch.setattr(viewer, "MAX_POINTS", 50)
    line = np.arange(1000.0)[:, None] * [1, 0, 0]
    (trace,) = pcjax.view(line, line[:, 0]).figure.data
    assert len(trace.x) == 50 and np.ptp(trace.marker.color - trace.x) == 0
    with pytest.raises(pcjax.InputError, match="1000 points, but"):
        pcjax.view(line, [1, 2])
