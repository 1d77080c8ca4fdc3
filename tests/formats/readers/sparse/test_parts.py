"""A file that arrives in parts is read like the whole file."""

import os
from itertools import pairwise

import numpy as np
import pytest

from countwise_engine.errors import InvalidInputError
from countwise_formats.limits import Limits
from countwise_formats.readers.matrix import read_matrix_parts
from countwise_formats.readers.options import ReadOptions
from countwise_formats.readers.parts import ConcatenatedFile
from countwise_formats.stored.matrix import StoredMatrix


def write_random_parts(content, directory, rng):
    offsets = [0, *np.sort(rng.choice(np.arange(8, len(content)), 20, replace=False)), len(content)]
    paths = [directory / f"part{index}" for index in range(len(offsets) - 1)]
    for path, (start, stop) in zip(paths, pairwise(offsets), strict=True):
        path.write_bytes(content[start:stop])
    return paths


@pytest.mark.parametrize("seed", range(3))
def test_random_reads_equal_slices_of_content(tmp_path, seed):
    rng = np.random.default_rng(seed)
    content = rng.bytes(300)
    file = ConcatenatedFile(write_random_parts(content, tmp_path, rng))
    assert file.seek(0, os.SEEK_END) == len(content)
    for start, byte_count in rng.integers(0, 320, (100, 2)).tolist():
        file.seek(start)
        assert file.read(byte_count) == content[start : start + byte_count]


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_hdf5_parts_give_same_matrix_as_whole_file(tmp_path, read_upload, write_tenx_h5, counts, compression):
    path = write_tenx_h5({"matrix": (counts, {})}, compression)
    part_paths, expected = write_random_parts(path.read_bytes(), tmp_path, np.random.default_rng(0)), read_upload(path)
    (directory := tmp_path / "stored").mkdir()
    info = read_matrix_parts(path.name, part_paths, ReadOptions(), Limits(), tmp_path).save(directory)
    assert info == expected.info
    assert {file.name: file.read_bytes() for file in directory.iterdir()} == {
        file.name: file.read_bytes() for file in expected.stored.directory.iterdir()
    }
    assert np.array_equal(StoredMatrix(directory, info.unit).totals, counts.sum(axis=1))


def test_truncated_hdf5_parts_are_reported_as_corrupt(tmp_path, write_tenx_h5, counts):
    content = write_tenx_h5({"matrix": (counts, {})}).read_bytes()
    part_paths = write_random_parts(content[: len(content) // 2], tmp_path, np.random.default_rng(0))
    with pytest.raises(InvalidInputError, match="HDF5 can't read it"):
        read_matrix_parts("cells.h5", part_paths, ReadOptions(), Limits(), tmp_path)
