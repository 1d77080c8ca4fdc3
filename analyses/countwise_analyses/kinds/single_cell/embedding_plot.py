"""The embedding plot, rasterized directly so that a million cells take little longer to draw than a thousand."""

import numpy as np
import pyarrow as pa

from countwise_analyses.kinds.single_cell.summary import SingleCellResult
from countwise_analyses.kinds.single_cell.variables import (
    MAX_LEVELS,
    check_level_count,
    format_cluster_labels,
    get_variable,
    read_expression,
)
from countwise_analyses.reporting.chart import HALF_WIDTH, Chart
from countwise_analyses.reporting.colors import EXPRESSION_COLORMAP, MAX_CATEGORIES, SEQUENTIAL_COLORMAP
from countwise_analyses.reporting.columns import (
    find_gene_index,
    get_float_columns,
    get_gene_names,
)
from countwise_analyses.reporting.content import PlotOptions
from countwise_analyses.reporting.figure import make_colormap
from countwise_analyses.reporting.formatting import include_if, truncate_text
from countwise_analyses.reporting.groups import Groups, parse_variable
from countwise_analyses.reporting.labels import label_points
from countwise_analyses.reporting.legends import add_bottom_legend, add_color_bar
from countwise_engine.arrays import Floats, Indices
from countwise_engine.errors import InvalidInputError

_METHOD_NAMES = {"tsne": "t-SNE", "umap": "UMAP"}
_IMAGE_SIZE = 750  # pixels
_LABEL_HALF_HEIGHT = 16  # pixels
_COLOR_STEPS = 64
_MAX_LABELS = 60
_SAMPLE_SIZE = 20_000  # cells used for label positions, color limits and tooltips
_MAX_EXPRESSION_CELLS = 50_000  # Reading one gene from a CSR matrix scans all counts of each cell.


class EmbeddingOptions(PlotOptions):
    """What sets the color of the cells. The default is the cluster."""

    color_by: str | None = None
    """The variable to color by."""
    gene: str | None = None
    """The id or name of a gene."""


def plot_embedding(result: SingleCellResult, options: EmbeddingOptions) -> Chart:
    """Plot the kept cells, colored by the column `options.color_by` or by the expression of `options.gene`."""
    cells = result.read_table("cells")
    # Later cells are drawn over earlier ones, so the order is shuffled to favor no group.
    rows = np.random.default_rng(0).permutation(np.flatnonzero(cells["kept"].to_numpy()))
    caption = "Nearby cells have similar expression. Cluster areas and distances between clusters are not meaningful."
    if options.gene is None:
        name = "cluster" if options.color_by is None else options.color_by
        variable = _read_annotation(result, cells, name, rows)
    elif options.color_by is None:
        caption = f"The plot shows {min(len(rows), _MAX_EXPRESSION_CELLS):,} of the {len(rows):,} cells."
        rows = rows[:_MAX_EXPRESSION_CELLS]
        genes = result.read_table("genes")
        gene_index = find_gene_index(genes, options.gene)
        name, variable = get_gene_names(genes)[gene_index].as_py(), read_expression(result, rows, [gene_index])[:, 0]
    else:
        detail = "The plot is colored by one variable. Set `gene` or `color_by`, not both."
        raise InvalidInputError("invalid_request", detail, fields=["gene", "color_by"])

    has_legend = name != "cluster"
    chart = Chart(f"{_METHOD_NAMES[result.spec.embedding]} embedding by {name}", caption, height=HALF_WIDTH + 8)
    chart.set_margins(left=14, top=28, bottom=8)
    positions = _convert_to_pixels(np.column_stack(get_float_columns(cells, "x", "y"))[rows])
    if isinstance(variable, Groups):
        _rasterize_cells(chart, positions, variable.codes, variable.colors)
        if has_legend:
            add_bottom_legend(chart, variable.make_legend_entries(), max_entries=MAX_CATEGORIES)
        _label_groups(chart, positions, variable, label_all=not has_legend)
    else:
        _draw_continuous_values(chart, positions, variable, is_expression=options.gene is not None, label=name)

    # Tooltips cover the cells that were drawn last, topmost first.
    tooltip_rows = rows[-_SAMPLE_SIZE:][::-1]
    cell_ids, clusters = (cells[column].take(tooltip_rows) for column in ("cell", "cluster"))

    def format_tooltip(index: int) -> str:
        value = variable.get_level(-1 - index) if isinstance(variable, Groups) else f"{variable[-1 - index]:.3g}"
        value_line = include_if(name != "cluster", f"{truncate_text(name, 40)} {truncate_text(value, 60)}\n")
        return f"{value_line}cluster {clusters[index].as_py()}\n{truncate_text(cell_ids[index].as_py(), 60)}"

    x, y = positions[-_SAMPLE_SIZE:][::-1].T
    chart.set_hover_targets(x, y, format_tooltip)
    return chart


def _read_annotation(result: SingleCellResult, cells: pa.Table, name: str, rows: Indices) -> Groups | Floats:
    column = get_variable(cells, name, "color_by").take(rows)
    if name == "cluster":
        return Groups(format_cluster_labels(result), column.to_numpy() - 1)
    if isinstance(parse_variable(sample := column[: 5 * MAX_LEVELS]), Groups):
        check_level_count(sample, name, "color_by")
    return parse_variable(column)


def _convert_to_pixels(embedding: Floats) -> Floats:
    """Center `embedding` (cells, 2) in the image, with the same scale on both axes and a 2% margin."""
    low, high = (np.array([extremum(embedding[:, 0]), extremum(embedding[:, 1])]) for extremum in (np.min, np.max))
    return (embedding - (low + high) / 2) * (0.96 * _IMAGE_SIZE / ((high - low).max() or 1)) + _IMAGE_SIZE / 2


def _rasterize_cells(chart: Chart, positions: Floats, color_indices: Indices, colors: list[str] | Floats) -> None:
    from matplotlib.colors import to_rgba_array

    radius, (columns, rows) = min(int(200 / np.sqrt(len(positions))), 5), positions.astype(np.int32).T
    # Each pixel holds the one-based index of the last cell that covers it, or 0.
    top_cells = np.zeros((_IMAGE_SIZE, _IMAGE_SIZE), np.int32)
    top_cells[rows, columns] = np.arange(1, len(positions) + 1)
    padded_centers = np.pad(top_cells, radius)
    for dy, dx in np.ndindex(2 * radius + 1, 2 * radius + 1):
        if np.hypot(dy - radius, dx - radius) <= radius + 0.3:
            np.maximum(top_cells, padded_centers[dy : dy + _IMAGE_SIZE, dx : dx + _IMAGE_SIZE], out=top_cells)
    palette = (255 * np.vstack([np.ones(4), to_rgba_array(colors)])).round().astype(np.uint8)
    chart.axes.imshow(palette[np.append(0, color_indices + 1)[top_cells]], origin="lower", interpolation="none")
    chart.axes.set_axis_off()


def _draw_continuous_values(
    chart: Chart, positions: Floats, values: Floats, *, is_expression: bool, label: str
) -> None:
    """Color the cells by `values`, clipped to their 1st and 99th percentiles. The scale of expression starts at 0."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize

    valid_values = values[values > 0] if is_expression else values[np.isfinite(values)]
    low, high = np.quantile(valid_values[:_SAMPLE_SIZE], [0.01, 0.99]) if len(valid_values) else (0, 1)
    low = 0 if is_expression else low
    high = high if high > low else low + 1
    colormap = make_colormap(EXPRESSION_COLORMAP if is_expression else SEQUENTIAL_COLORMAP)
    scaled_values = np.clip((values - low) / (high - low), 0, 1) * (_COLOR_STEPS - 1)
    color_indices = np.nan_to_num(scaled_values, nan=_COLOR_STEPS).astype(np.int64)
    add_color_bar(chart, ScalarMappable(Normalize(low, high), colormap), "log expression" if is_expression else label)
    _rasterize_cells(chart, positions, color_indices, colormap(np.append(np.linspace(0, 1, _COLOR_STEPS), np.nan)))


def _label_groups(chart: Chart, positions: Floats, groups: Groups, *, label_all: bool) -> None:
    """Label each group at its density peak. Unless `label_all`, skip a group that is mixed with others there."""
    sample_positions, sample_codes = positions[:_SAMPLE_SIZE], groups.codes[:_SAMPLE_SIZE]
    label_positions, labels = [], []
    for code in np.argsort(-np.bincount(groups.codes), kind="stable")[:_MAX_LABELS]:
        members = sample_positions[sample_codes == code]
        center, radius = _find_density_peak(members if len(members) else positions[groups.codes == code])
        nearest_cells = np.argsort(np.abs(sample_positions - center) @ [1, 1])[: np.clip(len(members), 1, 100)]
        if label_all or np.mean(sample_codes[nearest_cells] == code) > 0.8:
            # A label would cover a small group, so it is moved above the group.
            y_offset = 1.6 * radius + _LABEL_HALF_HEIGHT if radius < _LABEL_HALF_HEIGHT else 0
            label_positions.append(center + np.array([0, y_offset]))
            labels.append(groups.levels[code])
    x, y = np.reshape(label_positions, (-1, 2)).T
    label_points(chart, x, y, labels, radius=0, font_size=10 if all(map(str.isdecimal, labels)) else 8)


def _find_density_peak(positions: Floats) -> tuple[Floats, float]:
    """Return the center of the densest neighborhood of `positions`, and the radius that contains half of its points.

    The median of all positions could fall between two separate parts of a group.
    """
    positions = positions[:300]
    is_neighbor = np.hypot(*(axis[:, None] - axis for axis in positions.T)) < _IMAGE_SIZE / 8
    neighborhood = positions[is_neighbor[is_neighbor.sum(axis=1).argmax()]]
    center = np.median(neighborhood, axis=0)
    return center, float(np.median(np.hypot(*(neighborhood - center).T)))
