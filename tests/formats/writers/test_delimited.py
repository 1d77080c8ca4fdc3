import io

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv

from countwise_formats.writers.delimited import format_delimited_text


@pytest.mark.parametrize(("dialect", "delimiter"), [("csv", ","), ("tsv", "\t")])
@pytest.mark.parametrize("row_count", [1, 9000])
def test_table_round_trips_exactly(dialect, delimiter, row_count):
    rng = np.random.default_rng(0)
    floats, is_null = (
        rng.normal(size=row_count) * 10.0 ** rng.integers(-300, 300, row_count),
        rng.random(row_count) < 0.1,
    )
    table = pa.table(
        {
            "gene": [f"null],[{row}" for row in range(row_count)],
            "effect": floats,
            "padj": pa.array(floats, mask=is_null),
            "single": rng.random(row_count, np.float32),
            "count": rng.integers(2**62, size=row_count),
            "cluster": pa.array(np.arange(row_count), mask=is_null),
            "is_doublet": is_null,
        }
    )
    text = io.BytesIO(format_delimited_text(table, dialect))
    conversion = csv.ConvertOptions(column_types=table.schema, null_values=["NA"])
    assert csv.read_csv(text, parse_options=csv.ParseOptions(delimiter=delimiter), convert_options=conversion).equals(
        table
    )
