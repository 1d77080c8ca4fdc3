import math

import pyarrow as pa
import pytest

from countwise_analyses.result import get_table_filename, save_tables
from countwise_formats.stored.tables import load_table


@pytest.mark.parametrize("float_type", [pa.float32(), pa.float64()])
@pytest.mark.parametrize("first_row", [0, 3, 11])
def test_save_tables_stores_non_finite_values_as_null(tmp_path, float_type, first_row):
    column = pa.chunked_array([[1, math.nan], [2, 3, None, math.inf, 4, 5, 6, -math.inf, 7]], float_type)
    save_tables(tmp_path, {"values": pa.table({"value": column}).slice(first_row)})
    expected = pa.chunked_array([[1, None, 2, 3, None, None, 4, 5, 6, None, 7]], float_type)[first_row:]
    assert load_table(tmp_path / get_table_filename("values"))["value"].equals(expected)
