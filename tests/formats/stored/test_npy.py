import numpy as np
import pytest

from countwise_formats.stored.npy import AppendableArray, map_array, save_array

VALUES = np.arange(9, dtype=np.int32).reshape(3, 3)


@pytest.fixture
def appendable(tmp_path):
    array = AppendableArray(tmp_path / "scratch", np.int32)
    for row in VALUES:
        array.append(row)
    return array


def test_save_array_moves_file_of_entire_memory_map(appendable, tmp_path):
    inode = appendable.path.stat().st_ino
    save_array(target := tmp_path / "counts.npy", appendable.finish_with_shape(3, 3))
    assert target.stat().st_ino == inode
    assert np.array_equal(np.load(target), VALUES)


@pytest.mark.parametrize(
    "transform",
    [
        np.transpose,
        lambda array: array[1:],
        lambda array: array[::-1],
        lambda array: array[[2, 0, 1]],
        lambda array: array + 1,
    ],
)
def test_save_array_copies_array_derived_from_memory_map(appendable, tmp_path, transform):
    save_array(target := tmp_path / "counts.npy", transform(appendable.finish_with_shape(3, 3)))
    assert np.array_equal(np.load(target), transform(VALUES))
    assert np.load(target).flags.c_contiguous


@pytest.mark.parametrize("array", [VALUES, np.arange(5), np.ones((2, 3), np.float32), np.zeros((0, 3))])
def test_save_array_writes_same_bytes_as_numpy(tmp_path, array):
    save_array(tmp_path / "actual.npy", array)
    np.save(tmp_path / "expected.npy", array)
    assert (tmp_path / "actual.npy").read_bytes() == (tmp_path / "expected.npy").read_bytes()


def test_writing_to_copy_on_write_map_leaves_file_unchanged(tmp_path):
    save_array(path := tmp_path / "values.npy", np.arange(5))
    map_array(path, copy_on_write=True)[:] = 0
    assert map_array(path).tolist() == [0, 1, 2, 3, 4]
