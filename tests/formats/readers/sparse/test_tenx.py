import gzip
import json
import pickle
import shutil

import numpy as np
import pytest
from scipy.io import mmwrite
from scipy.sparse import coo_array

from countwise_engine.errors import CountwiseError, InvalidInputError

HEADER = "%%MatrixMarket matrix coordinate integer general\n"


def write_tenx_directory(directory, counts, *, prefix="", cells_in_rows=False):
    """Write `counts` of shape (cells, genes) as three 10x files, with the entries in random order."""
    directory.mkdir(parents=True, exist_ok=True)
    entries = coo_array(counts if cells_in_rows else counts.T)
    order = np.random.default_rng(0).permutation(entries.nnz)
    shuffled = coo_array((entries.data[order], (entries.row[order], entries.col[order])), entries.shape)
    matrix, features, barcodes = (
        directory / f"{prefix}{name}" for name in ("matrix.mtx", "features.tsv", "barcodes.tsv")
    )
    mmwrite(matrix, shuffled, symmetry="general")
    features.write_text("".join(f"E{i}\tS{i}\tGene Expression\n" for i in range(counts.shape[1])))
    barcodes.write_text("".join(f"c{i}\n" for i in range(len(counts))))
    return matrix, features, barcodes


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("group", ["matrix", "GRCh38"])
def test_random_h5_file_round_trips(read_upload, write_tenx_h5, random_counts, group):
    result = read_upload(write_tenx_h5({group: (random_counts, {})}))
    assert np.array_equal(result.counts, random_counts)
    assert result.stored.genes.slice(1, 1).to_pylist() == [{"gene": f"{group}1", "gene_name": "S1"}]


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("cells_in_rows", [False, True])
def test_random_directory_round_trips(read_upload, tmp_path, random_counts, cells_in_rows):
    files = write_tenx_directory(tmp_path / "run", random_counts, prefix="GSM1_", cells_in_rows=cells_in_rows)
    for file in files:
        file.with_name(f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes()))
        file.unlink()
    result = read_upload(tmp_path / shutil.make_archive(tmp_path / "run", "tar", tmp_path, "run"))
    assert np.array_equal(result.counts, random_counts)
    assert result.stored.samples["sample"][1].as_py() == "c1"


def test_only_gene_expression_features_are_retained(read_upload, write_tenx_h5, counts):
    types = ["Antibody Capture", "Gene Expression"] * 10
    result = read_upload(write_tenx_h5({"matrix": (counts, {"features/feature_type": types})}))
    assert np.array_equal(result.counts, counts[:, 1::2])
    assert result.genes[:2] == ["matrix1", "matrix3"]
    assert "10 features that aren't gene expression were omitted: 'Antibody Capture'" in result.notes
    with pytest.raises(InvalidInputError, match="only 'Peaks'"):
        read_upload(write_tenx_h5({"matrix": (counts, {"features/feature_type": ["Peaks"] * 20})}))


def test_genomes_are_joined_by_barcode(read_upload, write_tenx_h5):
    human, mouse = np.array([[1, 2], [3, 0]]), np.array([[5], [6]])
    result = read_upload(
        write_tenx_h5({"hg19": (human, {"barcodes": ["a", "b"]}), "mm10": (mouse, {"barcodes": ["c", "a"]})})
    )
    assert result.counts.tolist() == [[1, 2, 6], [3, 0, 0], [0, 0, 5]]
    assert result.genes == ["hg190", "hg191", "mm100"]


def test_symbols_replace_duplicate_ids(read_upload, write_tenx_h5):
    result = read_upload(
        write_tenx_h5({"hg19": (np.eye(3, dtype=int), {"genes": ["X"] * 3, "gene_names": ["A", "B", "A"]})})
    )
    assert result.genes == ["A", "B", "A-1"]
    assert "symbols" in result.notes


def test_unfiltered_barcodes_are_retained_with_note(read_upload, write_tenx_h5):
    counts = np.zeros((30_000, 5), int)
    counts[::3, 0], counts[::100] = 2, 400
    result = read_upload(write_tenx_h5({"matrix": (counts, {})}))
    assert (result.info.n_samples, result.info.unit) == (30_000, "cells")
    assert "empty droplets" in result.notes


def test_missing_or_mismatched_id_files_are_rejected(read_upload, tmp_path, counts):
    matrix, features, barcodes = write_tenx_directory(tmp_path, counts)
    with pytest.raises(InvalidInputError, match=r"barcodes\.tsv"):
        read_upload(matrix, features)
    barcodes.write_text("".join(f"c{i}\n" for i in range(13)))
    with pytest.raises(InvalidInputError, match=r"20 by 12.*13 cells"):
        read_upload(matrix, features, barcodes)


def test_id_files_may_have_header_quotes_and_row_numbers(read_upload, tmp_path):
    matrix = write_tenx_directory(tmp_path, np.array([[1, 2, 3], [4, 5, 6]]))[0]
    (genes := tmp_path / "genes.csv").write_text('"","x"\r\n"1","NA"\r\n"2","001"\r\n"3","C"\r\n')
    (cells := tmp_path / "cells.txt").write_text("barcode\na\nb\n\n")
    result = read_upload(matrix, genes, cells)
    assert (result.genes, result.info.preview.samples) == (["NA", "001", "C"], ["a", "b"])


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "2 3 3\n1 1 5\n2 3 7\n1 2 100000",
        HEADER.replace("\n", "\r\n") + "% a comment\r\n\r\n 2  3 3\r\n1\t1\t5\r\n\r\n  2 3 7 \r\n1 2 1e+05\r\n",
        HEADER.replace("integer", "real") + "2 3 4\n1 1 5.000e0\n2 3 3\n1 2 100000.0\n2 3 4\n",
        HEADER.replace("coordinate", "array") + "2 3\n5\n0\n100000\n0\n0\n7\n",
    ],
)
def test_matrix_market_variants_are_read_without_id_files(read_upload, tmp_path, text):
    (path := tmp_path / "m.mtx").write_bytes(text.encode())
    assert read_upload(path).counts.T.tolist() == [[5, 100_000, 0], [0, 0, 7]]
    assert read_upload(path, orientation="samples_in_rows").counts.tolist() == [[5, 100_000, 0], [0, 0, 7]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "2 3 2\n1 1 5\n", "ends after 1 of its 2"),
        (HEADER + "2 3 1\n1 1 5\n1 2 5\n", "more than the 1"),
        (HEADER + "2 3 2\n1 1 5\n2 1\n", "line 4 is '2 1'"),
        (HEADER + "2 3 2\n1 1 5,5\n2 1 1\n", "line 3"),
        (HEADER + "2 3 101\n" + "1 1 5\n" * 100 + "1.5 1 5\n", "line 103 is '1.5 1 5'"),
        (HEADER + "2 3 1\n4294967297 1 5\n", "line 3"),
        (HEADER + "2 3 1\n0 1 5\n", "outside the 2 rows"),
        (HEADER + "2 3 1\n1 4 5\n", "outside the 3 columns"),
        (HEADER + "2 3 1\n1 1 -5\n", "negative"),
        (HEADER + "2 3 2\n1 1 5.5\n1 2 1\n", "fractional=round"),
        (HEADER + "2 99999999999 1\n1 1 5\n", "MAX_CELLS"),
        (HEADER + "2 three 1\n", "size"),
        (HEADER.replace("integer", "pattern") + "2 3 1\n1 1\n", "pattern"),
    ],
)
def test_invalid_matrix_market_file_is_rejected_with_cause(read_upload, tmp_path, text, message):
    (path := tmp_path / "m.mtx").write_text(text)
    with pytest.raises(CountwiseError, match=message):
        read_upload(path)


@pytest.mark.parametrize("file_format", ["h5", "mtx"])
def test_mutated_file_is_read_or_rejected_without_crash(read_upload, write_tenx_h5, tmp_path, counts, file_format):
    files = (
        write_tenx_directory(tmp_path, counts) if file_format == "mtx" else [write_tenx_h5({"matrix": (counts, {})})]
    )
    original, rng, rejected_count = np.frombuffer(files[0].read_bytes(), np.uint8), np.random.default_rng(1), 0
    for trial in range(80):
        mutated = original[: rng.integers(9, len(original))] if trial % 8 == 0 else original.copy()
        if trial % 8:
            mutated[rng.integers(len(original), size=3)] = rng.integers(256, size=3)
        files[0].write_bytes(mutated.tobytes())
        try:
            read_upload(*files)
        except CountwiseError:
            rejected_count += 1
    assert rejected_count >= 10
    # The count of rejections would prove nothing if the unmodified file were rejected too.
    files[0].write_bytes(original.tobytes())
    assert np.array_equal(read_upload(*files).counts, counts)


def test_fractional_value_error_keeps_fields_when_pickled(read_upload, tmp_path):
    (path := tmp_path / "m.mtx").write_text(HEADER + "2 3 2\n1 1 5.5\n1 2 1\n")
    with pytest.raises(InvalidInputError) as error:
        read_upload(path)
    restored = pickle.loads(pickle.dumps(error.value))
    assert (restored.code, restored.detail, restored.fields) == ("not_raw_counts", error.value.detail, ("fractional",))


def test_real_files_match_expected_totals(read_upload, shared_data):
    directory = shared_data / "formats/single_cell"
    for name, expected in json.loads((directory / "expected.json").read_text()).items():
        files = sorted((directory / name).iterdir()) if (directory / name).is_dir() else [directory / name]
        if "genomes" in expected:
            assert read_upload(*files).info.total_count == sum(
                genome["total_count"] for genome in expected["genomes"].values()
            )
        elif expected["total_count"] is None:
            with pytest.raises(InvalidInputError, match="no raw counts"):
                read_upload(*files)
        else:
            counts = read_upload(*files).counts
            assert counts.shape == (expected["cells"], expected["genes"])
            assert (counts.sum(), np.count_nonzero(counts)) == (expected["total_count"], expected["nonzero"])
