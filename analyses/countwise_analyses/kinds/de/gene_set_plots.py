"""Plots of the gene-set tests of a `de` job."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from countwise_analyses.kinds.de.contrast_view import ContrastView, DeContrastOptions, open_contrast
from countwise_analyses.kinds.de.summary import DeResult
from countwise_analyses.reporting.chart import FULL_WIDTH, MAX_VECTOR_POINTS, Chart
from countwise_analyses.reporting.colors import (
    BLUE,
    GRAY,
    GREEN,
    GRID_COLOR,
    SECONDARY_TEXT_COLOR,
    TEXT_COLOR,
    VERMILION,
)
from countwise_analyses.reporting.columns import get_float_columns
from countwise_analyses.reporting.formatting import format_count, format_list, include_if, truncate_text
from countwise_analyses.reporting.labels import label_rows
from countwise_analyses.reporting.legends import LegendEntry, add_legend
from countwise_analyses.shared.gene_sets.collection import format_set_labels
from countwise_analyses.shared.gene_sets.tables import LEADING_GENE_SEPARATOR, get_set_table_name, read_set_members
from countwise_engine.arrays import Floats, Indices
from countwise_engine.errors import InvalidInputError, format_names
from countwise_engine.gene_sets.competitive import MIN_MEAN_COUNT

_MIN_DOTS, _MAX_DOTS = 10, 20  # sets that aren't discoveries are drawn only to reach the minimum
_ROW_HEIGHT = 16
_COLORS_BY_DIRECTION = {"up": VERMILION, "down": BLUE, None: GREEN}
_DENSITY_BIN_COUNT = 200
_DENSITY_BANDWIDTH = 8  # bins


class BarcodeOptions(DeContrastOptions):
    """The options of the plot of one gene set."""

    set: str | None = None
    """The name of a gene set. By default, the plot shows the one with the smallest p-value."""


def read_set_table(result: DeResult, contrast: ContrastView) -> pa.Table:
    """Return the gene-set tests of `contrast`, by ascending p-value."""
    return result.read_table(get_set_table_name(contrast.summary.name))


def select_representatives(sets: pa.Table) -> pa.Table:
    """Return the discoveries in `sets` that represent their group, with the number of its others in `similar_sets`."""
    representatives = sets.filter(pc.equal(sets["set"], sets["group"]))
    group_rows = pc.index_in(sets["group"], representatives["set"]).drop_null().to_numpy()
    return representatives.append_column("similar_sets", pa.array(np.bincount(group_rows) - 1))


def plot_set_dots(result: DeResult, options: DeContrastOptions) -> Chart:
    """Plot the effect of the most significant gene sets, with one set for each group that shares leading genes."""
    contrast = open_contrast(result, options.contrast)
    sets = read_set_table(result, contrast)
    discoveries = select_representatives(sets).slice(0, _MAX_DOTS)
    others = sets.filter(pc.field("group").is_null() & pc.field("pvalue").is_valid())
    rows = pa.concat_tables([discoveries, others[: max(_MIN_DOTS - len(discoveries), 0)]], promote_options="default")
    has_fold_change = contrast.summary.has_fold_change
    chart = Chart(
        contrast.format_title("Gene sets"),
        "Sets are in order of p-value, and a dot's area grows with the number of genes. One set represents all that "
        "share its leading genes.",
        f"mean {'log2 fold change' if has_fold_change else 'z-score'}, relative to other genes",
        width=FULL_WIDTH,
        height=100 + _ROW_HEIGHT * max(len(rows), 4),
    )
    if not len(rows):
        chart.show_placeholder("No set has enough expressed genes to be tested.")
        return chart
    records, labels = rows.to_pylist(), format_set_labels(rows).to_pylist()
    names = {"up": "up", "down": "down"} if has_fold_change else {None: "changed"}
    entries = [LegendEntry(name, _COLORS_BY_DIRECTION[direction]) for direction, name in names.items()]
    add_legend(chart, [*entries, LegendEntry("not significant", GRAY)])
    chart.set_margins(right=190)
    label_rows(chart, labels, max_width=330)

    effects, sizes = get_float_columns(rows, "effect", "n_genes")
    colors = [GRAY if row["group"] is None else _COLORS_BY_DIRECTION[row["direction"]] for row in records]
    positions, limit = np.arange(len(rows)), 1.15 * np.abs(effects).max() or 1.0
    chart.axes.hlines(positions, 0, effects, color=GRID_COLOR, lw=1.5)
    chart.axes.axvline(0, color=SECONDARY_TEXT_COLOR, lw=0.6)
    chart.axes.scatter(effects, positions, 20 + 130 * sizes / sizes.max(), colors, linewidths=0, zorder=3)
    chart.axes.set_xlim(-limit if has_fold_change else 0, limit)
    for y, row in zip(chart.convert_to_points(effects, positions)[:, 1], records, strict=True):
        similar = include_if(row["similar_sets"], f", {row['similar_sets']} similar")
        text = f"padj {row['padj']:.2g}, {format_count(row['n_genes'], 'gene')}{similar}"
        chart.draw_text(chart.width - chart.margins.right + 8, y, text, color=SECONDARY_TEXT_COLOR)

    def format_tooltip(index: int) -> str:
        genes = records[index]["leading_genes"].split(LEADING_GENE_SEPARATOR)
        return f"{truncate_text(labels[index], 120)}\nled by {format_list(genes)}"

    chart.set_hover_targets(effects, positions, format_tooltip)
    return chart


def plot_barcode(result: DeResult, options: BarcodeOptions) -> Chart:
    """Plot the positions of one set's genes among all expressed genes, ranked by their evidence of change."""
    contrast = open_contrast(result, options.contrast)
    set_row = _find_set(read_set_table(result, contrast), options.set)
    (record,), has_fold_change = set_row.to_pylist(), contrast.summary.has_fold_change
    chart = Chart(
        format_set_labels(set_row)[0].as_py(),
        "Each bar is a gene of the set. The curve is their density relative to an even spread."
        + include_if(record["padj"] is not None, f" The adjusted p-value is {record['padj'] or 0:.2g}."),
        f"gene rank, from {'down to up' if has_fold_change else 'least to most changed'}: {contrast.summary.compared}",
        "enrichment",
        height=230,
    )
    means, pvalues, log2_fold_changes = get_float_columns(contrast.table, "baseMean", "pvalue", "log2FoldChange")
    rows = contrast.ranked_rows[((means >= MIN_MEAN_COUNT) & np.isfinite(pvalues))[contrast.ranked_rows]]
    is_down = log2_fold_changes[rows] < 0
    rows = np.r_[rows[is_down], rows[~is_down][::-1]]
    is_member = pc.is_in(contrast.table["gene"].take(rows), read_set_members(result, record["set"]))
    ranks = np.flatnonzero(is_member.to_numpy())
    if not len(ranks):
        chart.show_placeholder("None of the set's genes is expressed.")
        return chart

    bin_centers, enrichment = _estimate_enrichment(ranks, len(rows))
    y_max = 1.05 * max(enrichment.max(), 2)
    is_discovery = np.isin(rows[ranks], contrast.discovery_rows)
    directions = np.where(ranks < is_down.sum(), BLUE, VERMILION if has_fold_change else GREEN)
    colors = np.where(is_discovery, directions, SECONDARY_TEXT_COLOR).tolist()
    chart.caption += " Colored bars are genes that are discoveries."
    chart.axes.vlines(
        ranks + 0.5, -0.4 * y_max, -0.05 * y_max, colors, lw=0.6, rasterized=len(ranks) > MAX_VECTOR_POINTS
    )
    chart.axes.axhline(1, color=GRAY, lw=0.8, ls="--")
    chart.axes.plot(bin_centers, enrichment, color=TEXT_COLOR, lw=1.2)
    chart.axes.set_ylim(-0.45 * y_max, y_max)
    chart.axes.set(
        xlim=(-0.01 * len(rows), 1.01 * len(rows)), yticks=[y for y in chart.axes.get_yticks() if 0 <= y <= y_max]
    )
    gene_names = contrast.get_gene_names(rows[ranks])
    chart.set_hover_targets(
        ranks, np.full(len(ranks), -0.2 * y_max), lambda index: truncate_text(gene_names[index], 60), 16
    )
    return chart


def _estimate_enrichment(ranks: Indices, gene_count: int) -> tuple[Floats, Floats]:
    """Return a grid of ranks, and the kernel density of `ranks` on it relative to a uniform one on `gene_count`."""
    counts, edges = np.histogram(ranks + 0.5, _DENSITY_BIN_COUNT, (0, gene_count))
    distances = np.subtract.outer(np.arange(_DENSITY_BIN_COUNT), np.arange(_DENSITY_BIN_COUNT)) / _DENSITY_BANDWIDTH
    weights = np.exp(-(distances**2) / 2)
    return (edges[1:] + edges[:-1]) / 2, weights @ counts / (weights.sum(axis=1) * counts.mean())


def _find_set(sets: pa.Table, name: str | None) -> pa.Table:
    """Return the row of `sets` whose name is `name`, exactly or else in any case. For None, return the first."""
    if name is None:
        return sets[:1]
    for is_match in (pc.equal(sets["set"], name), pc.equal(pc.utf8_lower(sets["set"]), name.lower())):
        if len(matches := sets.filter(is_match)):
            return matches[:1]
    similar_names = sets["set"].filter(pc.match_substring(sets["set"], name[:80], ignore_case=True))
    examples = format_names((similar_names if len(similar_names) else sets["set"])[:3].to_pylist())
    raise InvalidInputError("unknown_set", f"The job has no set {name[:80]!r}. Its sets include {examples}.", ["set"])
