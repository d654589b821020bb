"""A stored matrix gives the values that were written, however it is laid out and however its file was opened."""

import io
import pickle

import h5py
import numpy as np
import pytest
from anndata.io import sparse_dataset

from condo_sc._matrix import wrap
from condo_sc._matrix.lines import Lines

VALUES = np.random.default_rng(0).normal(size=(1000, 300)).astype(np.float32)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dtype": ">f4"},
        {"chunks": (90, 70)},
        {"chunks": (100, 300), "maxshape": (1000, None)},
        {"chunks": (100, 300), "maxshape": (None, 900)},
        {"chunks": (100, 100), "maxshape": (None, None), "compression": "lzf", "fletcher32": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_any_layout(tmp_path, options, libver):
    with h5py.File(tmp_path / "a.h5", "w", libver=libver, userblock_size=512) as file:
        file.create_dataset("X", data=VALUES, **options)
    with h5py.File(tmp_path / "a.h5") as file:
        np.testing.assert_array_equal(wrap(file["X"], 2).rows(np.arange(1000)), VALUES)


@pytest.mark.parametrize(
    "options", [{}, {"mode": "r+"}, {"locking": False}, {"locking": True}, {"swmr": True}, {"driver": "core"}], ids=str
)
def test_an_address_is_read_while_its_file_is_open_once_it_is_sent_and_after_it_closes(tmp_path, options):
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        file["X"] = VALUES
    with h5py.File(tmp_path / "a.h5", **options) as file:
        address = Lines(file["X"], "dense", VALUES.shape).address
        blocks = [each.read(slice(5, 9)) for each in (address, pickle.loads(pickle.dumps(address)))]
    np.testing.assert_array_equal([*blocks, address.read(slice(5, 9))], [VALUES[5:9]] * 3)


def test_an_address_in_a_file_that_has_no_path():
    with h5py.File(io.BytesIO(), "w") as file:
        address = Lines(file.create_dataset("X", data=VALUES), "dense", VALUES.shape).address
        np.testing.assert_array_equal(address.read(slice(5, 9)), VALUES[5:9])


def test_cells_that_lie_past_two_billion_stored_values(tmp_path):
    start = 2**31 + 5
    with h5py.File(tmp_path / "a.h5", "w") as file:
        group = file.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": [3, 4]})
        group["indptr"] = [0, start, start + 2, start + 3]
        # The chunks of the first cell are never written, and take no room.
        for name, dtype, values in (("data", "f4", [1, 2, 3]), ("indices", "i4", [0, 3, 1])):
            group.create_dataset(name, (start + 3,), dtype, chunks=(1000,))[start:] = values
        assert wrap(sparse_dataset(group), 1).rows(np.array([2, 1])).tolist() == [[0, 3, 0, 0], [1, 0, 0, 2]]
