"""Find the job kinds: one package each in `countwise_analyses.kinds`."""

from dataclasses import replace
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from countwise_analyses import kinds
from countwise_analyses.contract import AnyJobKind
from countwise_analyses.workbook import make_workbook_export

_only_kind_name: str | None = None


def restrict_job_kinds(kind_name: str) -> None:
    """Make `load_job_kinds`, which must not have been called yet, import only the kind `kind_name`."""
    global _only_kind_name
    _only_kind_name = kind_name


def get_kind_module_name(kind_name: str) -> str:
    """Return the import name of the package that defines the kind `kind_name`."""
    return f"{kinds.__name__}.{kind_name}"


@cache
def load_job_kinds() -> dict[str, AnyJobKind]:
    """Import the kinds, and return them by name."""
    names = [_only_kind_name] if _only_kind_name else [name for _, name, _ in iter_modules(kinds.__path__)]
    return {name: _load_job_kind(name) for name in names}


def _load_job_kind(name: str) -> AnyJobKind:
    kind: AnyJobKind = import_module(get_kind_module_name(name)).KIND
    return replace(kind, exports={**kind.exports, "workbook": make_workbook_export(kind.build_workbook_tables)})
