import pyarrow as pa
import pytest

from countwise_formats.readers.column_names import DATE, SUMMARY_ROW
from countwise_formats.readers.validation.ids import find_matching_ids


@pytest.mark.parametrize("template", ["ENSG{:011}", "ENSG{:011}.2", "gene{}", "{}"])
@pytest.mark.parametrize("gene_count", [10, 3000])
def test_find_matching_ids_returns_rows_among_other_ids(template, gene_count):
    ids = [template.format(number) for number in range(gene_count)]
    assert not len(find_matching_ids(pa.chunked_array([ids]), DATE))
    mixed_ids = pa.chunked_array([["TP53", "2020-03-01 00:00:00.000000"], ids, ["__no_feature"]])
    assert find_matching_ids(mixed_ids, DATE).tolist() == [1]
    assert find_matching_ids(mixed_ids, SUMMARY_ROW).tolist() == [gene_count + 2]
