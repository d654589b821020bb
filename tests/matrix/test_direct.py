"""Reading a file's bytes gives what h5py gives, however the array is stored."""

import h5py
import numpy as np
import pytest
from anndata.io import sparse_dataset

from condo_sc._matrix import direct, wrap


@pytest.fixture(autouse=True)
def small_reads_too(monkeypatch):
    monkeypatch.setattr(direct, "_FEWEST_VALUES", 1)


@pytest.mark.parametrize(
    ("shape", "options", "plain"),
    [
        ((1000,), {}, True),
        ((1000,), {"chunks": (7,)}, True),
        ((1000,), {"chunks": (64,), "dtype": ">f4"}, True),
        ((200, 5), {}, True),
        ((200, 5), {"chunks": (9, 5)}, True),
        ((200, 5), {"chunks": (9, 2)}, False),
        ((1000,), {"chunks": (64,), "shuffle": True}, False),
        ((1000,), {"compression": "gzip"}, False),
    ],
)
@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_any_run_of_rows(tmp_path, shape, options, plain, libver):
    rng = np.random.default_rng(0)
    values = rng.normal(size=shape).astype(np.float32)
    with h5py.File(tmp_path / "a.h5", "w", libver=libver, rdcc_nbytes=0) as file:
        arrays = [file.create_dataset(name, shape, **{"dtype": "f4"} | options) for name in "ab"]
        # The chunks of the two arrays end up interleaved, and out of order.
        for start in rng.permutation(np.arange(0, shape[0], 50)):
            for array, sign in zip(arrays, (1, -1), strict=True):
                array[start : start + 50] = sign * values[start : start + 50]
    with h5py.File(tmp_path / "a.h5") as file:
        reader = direct.fastest(file["a"])
        assert isinstance(reader, h5py.Dataset) != plain
        for start, stop in [(0, shape[0]), (3, 3), *np.sort(rng.integers(0, shape[0], (20, 2))).tolist()]:
            np.testing.assert_array_equal(reader[start:stop], values[start:stop])


@pytest.mark.parametrize(("mode", "userblock", "written"), [("r+", 0, 100), ("r", 512, 100), ("r", 0, 30)])
def test_hdf5_reads_what_the_bytes_alone_would_not_tell(tmp_path, mode, userblock, written):
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=userblock) as file:
        file.create_dataset("a", (100,), "f4", chunks=(10,), fillvalue=7)[:written] = 1
    with h5py.File(tmp_path / "a.h5", mode) as file:
        assert isinstance(direct.fastest(file["a"]), h5py.Dataset)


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
