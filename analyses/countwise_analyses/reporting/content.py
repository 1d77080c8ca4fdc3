"""What a job kind declares for presentation: its plots, and the content of its report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa

from countwise_analyses.reporting.chart import Chart
from countwise_analyses.result import AnyJobResult, JobOutline
from countwise_analyses.specs import StrictModel
from countwise_engine.arrays import Indices
from countwise_engine.errors import InvalidInputError


class PlotOptions(StrictModel):
    """The query parameters of a plot or a report. A subclass declares each as an optional field with a docstring."""

    @classmethod
    def parse(cls, parameters: Mapping[str, Any], subject: str) -> Self:
        """Validate a request's `parameters`; `subject` names the plot or report in the error for an undeclared one."""
        if unknown := [name for name in parameters if name not in cls.model_fields]:
            raise InvalidInputError("invalid_request", f"{subject} takes no `{unknown[0]}`. Leave it out.", unknown[:1])
        return cls.model_validate(parameters)


@dataclass(frozen=True)
class Plot[OptionsT: PlotOptions]:
    """A chart that can be drawn from a job's result."""

    draw: Callable[[AnyJobResult, OptionsT], Chart]
    options: type[OptionsT]
    is_available: Callable[[JobOutline], object] = lambda outline: True


@dataclass(frozen=True)
class ReportTable:
    """A table in a report. The page truncates it, so the most important rows come first."""

    title: str
    source_name: str  # the job's table that has all the rows, which is named if the page omits any
    table: pa.Table
    row_order: Indices | None = None  # the rows to show; by default all, in the table's order
    has_sample_columns: bool = False  # the column names are sample ids, so they aren't rewritten as words


@dataclass(frozen=True)
class ReportSection:
    """A titled part of a report."""

    title: str
    charts: Sequence[Chart] = ()
    tables: Sequence[ReportTable] = ()
    text: str = ""


@dataclass(frozen=True, kw_only=True)
class Report:
    """The content of a report, before it is rendered as HTML."""

    analysis: str
    title: str
    finding: str
    metrics: Mapping[str, str]  # a few formatted numbers, by their label
    warnings: Sequence[str] = ()  # shown after the job's notes
    sections: Sequence[ReportSection]
    methods: Sequence[str]  # sentences


@dataclass(frozen=True)
class ReportDefinition[OptionsT: PlotOptions]:
    """How a kind builds its report."""

    build: Callable[[AnyJobResult, OptionsT], Report]
    options: type[OptionsT]


def require_table(name: str) -> Callable[[JobOutline], bool]:
    """Return an `is_available` predicate that holds for jobs with the table `name`."""
    return lambda outline: name in outline.table_names


def draw_available_plots(
    plots: Mapping[str, Plot[Any]], result: AnyJobResult, options: PlotOptions, *names: str
) -> list[Chart]:
    """Draw those of the plots `names` that `result` has, passing each the values in `options` that it declares."""
    outline, values = result.outline, options.model_dump()
    selected = [plots[name] for name in names if plots[name].is_available(outline)]
    return [plot.draw(result, plot.options.model_validate(values, extra="ignore")) for plot in selected]


def clear_repeated_captions(charts: Sequence[Chart]) -> None:
    """Remove the caption of all but the first of `charts`, which are of one type."""
    for chart in charts[1:]:
        chart.caption = ""
