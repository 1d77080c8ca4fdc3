"""Read columns of a job's tables, and look up the gene or variable that a request names."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from countwise_engine.arrays import Floats, Indices
from countwise_engine.errors import InvalidInputError, format_names


def get_float_columns(table: pa.Table, *names: str) -> list[Floats]:
    """Return the columns `names` of `table` as float64 arrays of shape (rows,), with NaN for null."""
    return [np.asarray(table[name].to_numpy(), float) for name in names]


def get_gene_names(table: pa.Table) -> pa.ChunkedArray:
    """Return the `gene_name` column of `table`, with the id in `gene` where a name is missing."""
    if "gene_name" not in table.schema.names:
        return table["gene"]
    return pc.if_else(pc.not_equal(table["gene_name"].fill_null(""), ""), table["gene_name"], table["gene"])


def argsort_stable(values: Floats) -> Indices:
    """Return the indices that sort `values`, with ties in their original order and NaN last.

    NumPy's stable sort isn't vectorized, and takes longer than these two sorts.
    """
    ranks = np.unique(np.nan_to_num(values, nan=np.inf), return_inverse=True)[1]
    return np.sort(ranks * len(values) + np.arange(len(values))) % len(values)


def find_gene_indices(genes: pa.Table, names: str, max_count: int) -> Indices:
    """Return the distinct rows of `genes` that match `names`, which has up to `max_count` genes between commas."""
    requested_names = list(filter(None, map(str.strip, names.split(","))))
    if not 1 <= len(requested_names) <= max_count:
        detail = f"`genes` lists {len(requested_names):,} genes. List 1 to {max_count}, separated by commas."
        raise InvalidInputError("invalid_request", detail, fields=["genes"])
    return np.array(list(dict.fromkeys(find_gene_index(genes, name, "genes") for name in requested_names)))


def find_gene_index(genes: pa.Table, gene: str, field: str = "gene") -> int:
    """Return the index of the row of `genes` that matches `gene`, or raise InvalidInputError unless there is one.

    Ids are tried first, then names, then both again without regard to case. An error names the option `field`.
    """
    ids, names = genes["gene"], get_gene_names(genes)
    for normalize in (lambda text: text, pc.utf8_lower):
        for column in (ids, names):
            matches = np.flatnonzero(pc.equal(normalize(column), normalize(gene)).to_numpy())
            if len(matches) == 1:
                return int(matches[0])
            if len(matches):
                matching_ids = format_names(ids.take(matches).to_pylist())
                detail = f"{gene[:80]!r} in `{field}` matches several genes. Use one of their ids: {matching_ids}."
                raise InvalidInputError("ambiguous_gene", detail, fields=[field])
    detail = f"The job has no gene {gene[:80]!r}. Its first genes are {format_names(names[:3].to_pylist())}."
    raise InvalidInputError("unknown_gene", detail, fields=[field])


def check_color_variable(name: str, available_names: Sequence[str]) -> None:
    """Raise InvalidInputError unless `name`, the value of `color_by`, is one of `available_names`."""
    if name not in available_names:
        detail = f"`color_by` is {name[:80]!r}, but the job has {format_names(available_names, 20) or 'no variables'}."
        raise InvalidInputError("unknown_variable", detail, fields=["color_by"])
