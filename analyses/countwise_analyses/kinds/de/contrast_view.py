"""One contrast of a finished `de` job, as its plots and report read it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from countwise_analyses.kinds.de.strata import StratumOptions
from countwise_analyses.kinds.de.summary import DeResult
from countwise_analyses.reporting.columns import argsort_stable, get_float_columns, get_gene_names
from countwise_analyses.shared.de.contrast_options import ContrastOptions, find_contrast
from countwise_analyses.shared.de.summary import ContrastSummary
from countwise_engine.arrays import Indices


class DeContrastOptions(ContrastOptions, StratumOptions):
    """The options of a plot of one contrast in one stratum."""


@dataclass(frozen=True)
class ContrastView:
    """A contrast's summary and table."""

    summary: ContrastSummary
    table: pa.Table
    alpha: float

    @cached_property
    def ranked_rows(self) -> Indices:
        """The table's rows by ascending p-value, missing values last. P-values of 0 are ordered by |statistic|."""
        pvalues, statistics = get_float_columns(self.table, "pvalue", "stat")
        return argsort_stable(np.where(pvalues == 0, -np.abs(np.nan_to_num(statistics)), pvalues))

    @cached_property
    def discovery_rows(self) -> Indices:
        """The rows with an adjusted p-value of at most `alpha`, in the order of `ranked_rows`."""
        return self.ranked_rows[get_float_columns(self.table, "padj")[0][self.ranked_rows] <= self.alpha]

    def get_gene_names(self, rows: Indices) -> list[str]:
        """Return the names of the genes in `rows` of the table."""
        return get_gene_names(self.table.take(rows)).to_pylist()

    def format_title(self, plot_title: str) -> str:
        """Append the contrast's description to `plot_title`."""
        return f"{plot_title}: {self.summary.compared}"


def open_contrast(result: DeResult, name: str | None) -> ContrastView:
    """Open the contrast `name` of `result`, or its first contrast if `name` is None."""
    summary = find_contrast(result.summary, name)
    return ContrastView(summary, result.read_table(summary.table), result.spec.alpha)
