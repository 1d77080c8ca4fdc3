"""Render the template of the report page."""

import hashlib
import json
from base64 import b64encode
from datetime import UTC
from functools import cache
from importlib.resources import files
from typing import Any

from isal import igzip
from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup
from pydantic_core import to_json

from countwise_analyses.reporting.chart import HALF_WIDTH, Chart
from countwise_analyses.reporting.citations import Paper
from countwise_analyses.reporting.content import Report, ReportTable
from countwise_analyses.reporting.formatting import replace_unprintable, truncate_text
from countwise_analyses.reporting.notes import remove_api_references
from countwise_analyses.reporting.page.table_values import format_table
from countwise_analyses.result import AnyJobResult

_MAX_TOTAL_VALUES = 240_000  # in all tables of a page; enough for every expressed gene of one contrast
_TABLE_PAGE_SIZE = 15  # rows
_COMPRESSION_LEVEL = 2  # ISA-L's level 3 takes several times as long
# A webhook URL may contain a secret, and a sheet may contain donor data that the analysis did not use.
_HIDDEN_SPEC_FIELDS = {"kind", "labels", "webhook", "sheet", "pvalues", "ids"}


@cache
def get_content_security_policy() -> str:
    """Return the policy that allows the page's inline script, style and images, and blocks all other resources."""
    style_hash, script_hash = (
        b64encode(hashlib.sha256(_read_asset(name).encode()).digest()).decode() for name in ("page.css", "page.js")
    )
    inline_sources = f"style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}'"
    return f"default-src 'none'; img-src data:; {inline_sources}; base-uri 'none'; form-action 'none'"


def render_page(report: Report, result: AnyJobResult) -> str:
    """Return `report` as a self-contained HTML page, with the notes, settings and provenance of `result`."""
    methods = " ".join(filter(None, report.methods))
    max_values = _compute_table_size_limit([table for section in report.sections for table in section.tables])
    sections = [
        {
            "title": section.title,
            "text": section.text,
            "charts": [_build_chart_view(chart) for chart in section.charts],
            "tables": [_build_table_view(table, max_values) for table in section.tables],
        }
        for section in report.sections
        if section.charts or section.tables
    ]
    settings = _drop_empty_values(result.spec.model_dump(mode="json", by_alias=True, exclude=_HIDDEN_SPEC_FIELDS))
    return load_template().render(
        report=report,
        result=result,
        finished_at=result.finished_at.astimezone(UTC),
        notes=list(map(remove_api_references, result.notes)),
        sections=sections,
        methods=methods,
        papers=[paper for paper in Paper if str(paper) in methods],
        settings={name: _format_setting(value) for name, value in settings.items()},
        page_size=_TABLE_PAGE_SIZE,
        policy=get_content_security_policy(),
        style=Markup(_read_asset("page.css")),
        script=Markup(_read_asset("page.js")),
    )


def _compute_table_size_limit(tables: list[ReportTable]) -> int:
    """Return the maximum number of values per table. The allowance that small tables do not use goes to large ones."""
    remaining_values = _MAX_TOTAL_VALUES
    for index, size in enumerate(sorted(table.table.num_rows * table.table.num_columns for table in tables)):
        if size > (limit := remaining_values // (len(tables) - index)):
            return limit
        remaining_values -= size
    return _MAX_TOTAL_VALUES


def _build_chart_view(chart: Chart) -> dict[str, Any]:
    return {
        "chart": chart,
        "is_wide": chart.width > HALF_WIDTH,
        "image": _encode_base64(chart.save("svg")),
        "hover_targets": _encode_json(chart.serialize_hover_targets()),
    }


def _build_table_view(report_table: ReportTable, max_values: int) -> dict[str, Any]:
    table = format_table(report_table, max_values)
    return {
        "title": report_table.title,
        "source_name": report_table.source_name,
        "table": table,
        "first_rows": list(zip(*(column[:_TABLE_PAGE_SIZE] for column in table.columns), strict=True)),
        "columns": _encode_json(table.columns),
    }


def _encode_json(value: object) -> Markup:
    """Encode `value` as base64 of gzipped JSON, which is a third of the size of JSON and needs no HTML escaping."""
    return _encode_base64(igzip.compress(to_json(value), _COMPRESSION_LEVEL, mtime=0))


def _encode_base64(data: bytes) -> Markup:
    return Markup(b64encode(data).decode())


def _drop_empty_values(value: Any) -> Any:
    """Recursively remove the dictionary items whose value is None, [] or {}."""
    if isinstance(value, dict):
        return {name: _drop_empty_values(child) for name, child in value.items() if child not in (None, [], {})}
    return list(map(_drop_empty_values, value)) if isinstance(value, list) else value


def _format_setting(value: Any) -> str:
    return truncate_text(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), 1000)


@cache
def _read_asset(filename: str) -> str:
    return files(__package__).joinpath(filename).read_text(encoding="utf-8")


@cache
def load_template() -> Template:
    """Return the compiled template of the page."""
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: replace_unprintable(value) if type(value) is str else value,
    )
    return environment.from_string(_read_asset("page.html"))
