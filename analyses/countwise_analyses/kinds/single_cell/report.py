"""The report of a `single_cell` job."""

from collections.abc import Mapping
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from countwise_analyses.kinds.single_cell.embedding_plot import EmbeddingOptions, plot_embedding
from countwise_analyses.kinds.single_cell.methods_text import describe_methods
from countwise_analyses.kinds.single_cell.naming import CLUSTER_NAME
from countwise_analyses.kinds.single_cell.plots import PLOTS, has_markers
from countwise_analyses.kinds.single_cell.summary import SingleCellResult, SingleCellSummary
from countwise_analyses.kinds.single_cell.tables import list_extra_columns
from countwise_analyses.reporting.chart import Chart
from countwise_analyses.reporting.columns import get_float_columns, get_gene_names
from countwise_analyses.reporting.content import (
    PlotOptions,
    Report,
    ReportSection,
    ReportTable,
    clear_repeated_captions,
    draw_available_plots,
)
from countwise_analyses.reporting.formatting import (
    format_count,
    format_list,
    format_percent,
    truncate_text,
)
from countwise_analyses.reporting.groups import is_grouping
from countwise_analyses.shared.cells.upstream import CELL_TYPE
from countwise_engine.single_cell.partition import split_by_label

_MAX_ANNOTATION_PLOTS = 3
_ANNOTATION_SAMPLE_SIZE = 5000  # cells used to decide whether an annotation is categorical
_MAX_TABLE_MARKERS = 6  # per cluster
_DROPPED_FRACTION_WARNING_THRESHOLD = 0.3


class ReportOptions(PlotOptions):
    """What the report's embedding plots show besides the clusters. The default is up to three annotations."""

    color_by: str | None = None
    """The variable to color by."""


def build_report(result: SingleCellResult, options: ReportOptions) -> Report:
    """Report the clusters, marker genes and quality control of `result`."""
    summary, cells = result.summary, result.read_table("cells")
    markers = result.read_table("markers").filter(pc.field("rank").is_valid()) if has_markers(result.outline) else None
    cluster_markers = markers if markers and "cluster" in markers.column_names else None
    is_kept = cells["kept"].to_numpy()
    totals, n_genes = get_float_columns(cells, "total_count", "n_genes")
    n_called = summary.n_cells - sum(summary.qc.dropped.get(reason, 0) for reason in ("no_counts", "empty_droplet"))
    dropped_fraction = 1 - summary.n_kept / n_called
    warning = f"{format_percent(dropped_fraction)} of the cells were dropped. Check the quality plots."
    return Report(
        analysis="Single cells",
        title=f"{summary.n_kept:,} cells in {format_count(summary.n_clusters, 'cluster')}",
        finding=_describe_finding(summary, cluster_markers),
        metrics={
            "clusters": f"{summary.n_clusters:,}",
            "cells kept": f"{summary.n_kept:,}",
            "median counts per cell": f"{np.median(totals[is_kept]):,.0f}",
            "median genes per cell": f"{np.median(n_genes[is_kept]):,.0f}",
        },
        warnings=[warning] if dropped_fraction > _DROPPED_FRACTION_WARNING_THRESHOLD else [],
        sections=[
            ReportSection(
                "Clusters",
                _draw_embeddings(result, cells, options.color_by),
                [ReportTable("All clusters", "cells", _build_cluster_table(result, cells, cluster_markers))],
            ),
            ReportSection(
                "Composition",
                draw_available_plots(PLOTS, result, PlotOptions(), "composition"),
                _list_tables(result, {"composition": "Cells by sample and type"}),
            ),
            ReportSection(
                "Markers",
                draw_available_plots(PLOTS, result, options, "markers"),
                [ReportTable(f"Markers by {result.spec.markers_by or 'cluster'} and rank", "markers", markers)]
                if markers
                else [],
                "Markers have effect sizes but no p-values. The clusters were derived from the same counts, so any "
                "test between them would be significant.",
            ),
            ReportSection(
                "Quality and components",
                draw_available_plots(PLOTS, result, options, "quality", "gene-variance", "variance-explained"),
                _list_tables(result, {"libraries": "Quality by library"}),
            ),
        ],
        methods=describe_methods(result),
    )


def _list_tables(result: SingleCellResult, titles: Mapping[str, str]) -> list[ReportTable]:
    """Return those of the tables in `titles`, which is keyed by their names, that `result` has."""
    return [
        ReportTable(title, name, result.read_table(name))
        for name, title in titles.items()
        if name in result.table_names
    ]


def _describe_finding(summary: SingleCellSummary, markers: pa.Table | None) -> str:
    sizes = summary.cluster_sizes
    quantifier = "All" if summary.n_kept == summary.n_cells else f"{summary.n_kept:,} of the"
    clusters = f"{len(sizes):,} clusters of {min(sizes):,} to {max(sizes):,} cells" if len(sizes) > 1 else "one cluster"
    finding = f"{quantifier} {summary.n_cells:,} cells passed the quality filters. They form {clusters}."
    if markers and (top_markers := get_gene_names(markers.filter(pc.field("cluster") == 1))[:3].to_pylist()):
        percentage = format_percent(sizes[0] / summary.n_kept)
        finding += f" The largest contains {percentage} of them, and is marked by {format_list(top_markers)}."
    if summary.cell_types:
        types = [f"{name} ({format_percent(size / summary.n_kept)})" for name, size in summary.cell_types.items()]
        finding += f" The most frequent types are {format_list(types[:3], max_length=60)}."
    return finding


def _draw_embeddings(result: SingleCellResult, cells: pa.Table, color_by: str | None) -> list[Chart]:
    """Draw the embedding by cluster, and by `color_by` or the default annotations. Only the first has a caption."""
    if result.spec.embedding == "none":
        return []
    annotations = _select_default_annotations(result, cells) if color_by is None else [color_by]
    charts = [plot_embedding(result, EmbeddingOptions(color_by=name)) for name in ["cluster", *annotations]]
    clear_repeated_captions(charts)
    return charts


def _select_default_annotations(result: SingleCellResult, cells: pa.Table) -> list[str]:
    """Return the first categorical annotations of `cells`, starting with the cell type and the batch variables."""
    names = [name for name in list_extra_columns(cells) if name not in (CLUSTER_NAME, "is_doublet")]
    names.sort(key=lambda name: name not in (CELL_TYPE, *result.spec.batch_variables))
    stride = -(-result.summary.n_kept // _ANNOTATION_SAMPLE_SIZE)
    sample_rows = np.flatnonzero(cells["kept"].to_numpy())[::stride]
    return list(islice((name for name in names if is_grouping(cells[name].take(sample_rows))), _MAX_ANNOTATION_PLOTS))


def _build_cluster_table(result: SingleCellResult, cells: pa.Table, markers: pa.Table | None) -> pa.Table:
    n_clusters = result.summary.n_clusters
    clusters = cells["cluster"].fill_null(0).to_numpy()  # 0 for dropped cells
    rows_by_cluster, sizes = split_by_label(clusters)[1:], np.array(result.summary.cluster_sizes)
    columns = {"cluster": np.arange(n_clusters) + 1}
    if result.summary.cluster_names:
        columns["name"] = np.array(result.summary.cluster_names)
    if result.spec.model is not None:
        columns["probability"] = result.read_table("clusters")["probability"].to_numpy()
    columns |= {"cells": sizes, "cells, %": 100 * sizes / sizes.sum()}
    totals, n_genes = get_float_columns(cells, "total_count", "n_genes")
    for title, values in (("median counts", totals), ("median genes", n_genes)):
        columns[title] = np.array([np.median(values[rows]) for rows in rows_by_cluster])
    if markers:
        top_markers = markers.filter(pc.field("rank") <= _MAX_TABLE_MARKERS)
        marker_names = get_gene_names(top_markers).to_pylist()
        names_by_cluster: list[list[str]] = [[] for _ in range(n_clusters)]
        for cluster, name in zip(top_markers["cluster"].to_pylist(), marker_names, strict=True):
            names_by_cluster[cluster - 1].append(truncate_text(name, 18))
        columns["top markers"] = np.array([", ".join(names) for names in names_by_cluster])
    return pa.table(columns)
