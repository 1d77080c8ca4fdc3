import numpy as np
import pyarrow as pa
import pytest

from countwise_analyses.reporting.columns import argsort_stable, find_gene_indices
from countwise_engine.errors import InvalidInputError

GENES = pa.table({"gene": ["g1", "g2", "g3"], "gene_name": ["Actb", "twin", "twin"]})


@pytest.mark.parametrize("size", [0, 1, 500])
def test_argsort_stable_matches_numpy(size):
    values = np.random.default_rng(0).choice([0, 0.5, 1e-300, 1, -3, np.nan], size)
    np.testing.assert_array_equal(argsort_stable(values), np.argsort(values, kind="stable"))


def test_gene_list_keeps_its_order_without_repeats():
    assert find_gene_indices(GENES, "g3, ACTB,,g1", 3).tolist() == [2, 0]


@pytest.mark.parametrize(
    ("names", "code"), [("g1,g9", "unknown_gene"), ("twin", "ambiguous_gene"), ("g1,g2,g3", "invalid_request")]
)
def test_invalid_gene_list_names_its_option(names, code):
    with pytest.raises(InvalidInputError) as error:
        find_gene_indices(GENES, names, 2)
    assert (error.value.code, error.value.fields) == (code, ("genes",))
