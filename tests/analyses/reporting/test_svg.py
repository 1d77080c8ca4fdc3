import io
from base64 import b64decode
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from countwise_analyses.reporting.chart import Chart
from countwise_analyses.reporting.thinning import select_first_per_square


def test_rasterized_points_are_drawn_at_their_values():
    chart, x, y = Chart("", ""), np.array([1.0, 9, 9]), np.array([2.0, 2, 7])
    chart.draw_points(np.tile(x, 400), np.tile(y, 400), "black", 4)
    expected = chart.convert_to_points(x, y) * [1, -1] + [0, chart.height]
    element = ElementTree.fromstring(chart.save("svg")).find(".//{*}image")
    image = Image.open(io.BytesIO(b64decode(element.get("{http://www.w3.org/1999/xlink}href").split(",")[1])))
    left, top, width = (float(element.get(name)) for name in ("x", "y", "width"))
    columns, rows = ((expected - [left, top]) * image.width / width).astype(int).T
    alphas = np.asarray(image)[..., 3]
    assert alphas[rows, columns].tolist() == [255] * 3
    assert alphas.sum() / 255 == pytest.approx(3 * np.pi * (2 * image.width / width) ** 2, rel=0.1)


def test_thinning_retains_first_point_per_square():
    positions = np.random.default_rng(0).uniform(-2, 12, (500, 2))
    positions[::50] = np.nan
    expected = {}
    for index, (x, y) in enumerate(positions):
        if 0 <= x < 10 and 0 <= y < 8:
            expected.setdefault((x // 1.5, y // 1.5), index)
    assert select_first_per_square(positions, (10, 8), 1.5).tolist() == list(expected.values())
