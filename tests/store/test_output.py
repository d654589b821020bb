"""No output moves into place unless it is whole, and the only one."""

import shutil
from dataclasses import dataclass

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from stored import DESIGN, LAYOUTS, assert_rest_kept, assert_same, cells, contents, dense, furnished, load, save

import condo_sc as cs
from condo_sc._anndata import streaming
from condo_sc._anndata.outline import outline
from condo_sc._anndata.slots import Slot
from condo_sc._anndata.writer import Result
from condo_sc._matrix import disk, wrap
from condo_sc._matrix.operation import Assignment, Form, Operation
from condo_sc._store.opening import open_root, opened
from condo_sc._store.results import write_result


def refused(run, tmp_path, command):
    before = contents(tmp_path)
    message = run(command, 1).err.splitlines()[-1]
    assert contents(tmp_path) == before
    return message


@pytest.mark.parametrize(
    ("part", "label"),
    [
        ("/", {"encoding-version": "0.9.0"}),
        ("/X", {"encoding-version": "0.9.0"}),
        ("/X", {"encoding-type": "coo_matrix"}),
        ("/layers", {"encoding-version": "0.9.0"}),
        ("/obs/cell_type", {"encoding-type": "dictionary-array"}),
        ("/uns/notes/who", {"encoding-type": "pickle"}),
    ],
)
def test_an_unknown_encoding_is_refused(run, tmp_path, part, label):
    with h5py.File(save(furnished(), tmp_path / "in.h5ad"), "r+") as file:
        file[part].attrs.update(label)
    message = refused(run, tmp_path, f"correct in.h5ad out.h5ad {DESIGN}")
    assert f"{part!r} is stored as" in message
    assert "does not know" in message
    run(f"fit in.h5ad fit.npz {DESIGN}", 0 if part in ("/layers", "/uns/notes/who") else 1)


@pytest.mark.parametrize(
    ("link", "cause"),
    [
        (h5py.SoftLink("/nowhere"), "'/uns/link' is a link to '/nowhere'"),
        (h5py.ExternalLink("gone.h5", "X"), "'/uns/link' is a link to 'gone.h5'"),
        (h5py.SoftLink("/uns"), "circle"),
        (h5py.ExternalLink("out.h5ad", "X"), "keeps some of its data in"),
    ],
)
def test_links_of_hdf5_that_cannot_be_followed(run, tmp_path, link, cause):
    save(cells(), tmp_path / "out.h5ad")
    with h5py.File(save(cells(), tmp_path / "in.h5ad"), "r+") as file:
        file["uns/link"] = link
    assert cause in refused(run, tmp_path, f"correct in.h5ad out.h5ad {DESIGN} --overwrite")


@pytest.mark.parametrize(
    ("target", "cause"), [("gone", "is not there"), ("in.zarr/X", "circle"), ("out.zarr/X/data", "keeps some")]
)
def test_linked_folders_that_cannot_be_followed(run, tmp_path, target, cause):
    save(cells(), tmp_path / "out.zarr")
    store = save(cells(), tmp_path / "in.zarr")
    shutil.rmtree(store / "X/data")
    (store / "X/data").symlink_to(tmp_path / target)
    assert cause in refused(run, tmp_path, f"correct in.zarr out.zarr {DESIGN} --overwrite")


def test_a_damaged_chunk_and_a_mudata_file_are_named(run, tmp_path):
    with h5py.File(save(cells(), tmp_path / "in.h5mu"), "r+") as file:
        file.attrs["encoding-type"] = "MuData"
    assert "several modalities" in refused(run, tmp_path, f"fit in.h5mu fit.npz {DESIGN}")
    folder = save(cells(), tmp_path / "in.zarr") / "X/data"
    chunk = next(path for path in folder.rglob("0") if path.is_file())
    chunk.write_bytes(bytes(len(chunk.read_bytes())))
    assert "damaged" in refused(run, tmp_path, f"fit in.zarr fit.npz {DESIGN}")


def test_a_sparse_matrix_that_lost_a_chunk_of_indices_is_refused(run, tmp_path):
    next(path for path in (save(cells(), tmp_path / "in.zarr") / "X/indices").rglob("0") if path.is_file()).unlink()
    assert "damaged" in refused(run, tmp_path, f"fit in.zarr fit.npz {DESIGN}")


@pytest.mark.parametrize("flags", ["", "--log-cpm"])
def test_a_file_that_is_cut_short(run, tmp_path, flags):
    path = save(cells(), tmp_path / "in.h5ad")
    path.write_bytes(path.read_bytes()[:-100])
    assert "cut short" in refused(run, tmp_path, f"correct in.h5ad out.h5ad {DESIGN} {flags}")


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.mark.parametrize("lost", ["X", "layers/counts", "raw/var", "obs/count", "uns/notes/n", "varm/condo_scale"])
def test_an_output_that_lacks_anything_is_dropped(run, tmp_path, monkeypatch, lost):
    def lose_and_verify(root, path, *rest, verify=streaming._verify):
        with h5py.File(path, "r+") as file:
            del file[lost]
        verify(root, path, *rest)

    save(furnished(), tmp_path / "in.h5ad")
    monkeypatch.setattr(streaming, "_verify", lose_and_verify)
    assert "did not read back" in refused(run, tmp_path, f"correct in.h5ad out.h5ad {DESIGN}")


def test_a_lost_chunk_is_noticed_though_zarr_reads_it_as_zeros(run, tmp_path, monkeypatch):
    def lose_and_verify(root, path, *rest, verify=streaming._verify):
        (path / "X/data/0").unlink()
        verify(root, path, *rest)

    save(cells(), tmp_path / "in.h5ad")
    monkeypatch.setattr(streaming, "_verify", lose_and_verify)
    assert "missing or changed: 'X'" in refused(run, tmp_path, f"correct in.h5ad out.zarr {DESIGN} --key-added new")


@pytest.mark.parametrize(("name", "earlier"), [("out.h5ad", False), ("out.h5ad", True), ("out.zarr", False)])
def test_of_two_commands_for_one_output_the_slower_fails(run, tmp_path, monkeypatch, name, earlier):
    def verify_while_another_finishes(*arguments, verify=streaming._verify):
        verify(*arguments)
        theirs = save(cells(n_cells=30), tmp_path / f"their-{name}")
        if earlier:
            remove(tmp_path / name)
        theirs.rename(tmp_path / name)

    save(cells(), tmp_path / "in.h5ad")
    if earlier:
        save(cells(), tmp_path / name)
    monkeypatch.setattr(streaming, "_verify", verify_while_another_finishes)
    assert "Another process wrote" in run(f"correct in.h5ad {name} {DESIGN} --overwrite", 1).err
    assert load(tmp_path / name).n_obs == 30
    assert {path.name for path in tmp_path.iterdir()} == {"in.h5ad", name}


@pytest.mark.parametrize(("kind", "new"), [("h5ad", "h5ad"), ("h5ad", "zarr")])
def test_annotations_are_written_from_the_outline(tmp_path, kind, new):
    adata = furnished()
    paths = {"input": save(adata, tmp_path / f"in.{kind}"), "output": tmp_path / f"out.{new}"}
    arrays = {Slot("obs", "state"): pd.Categorical(["a", None] * 300), Slot("obsm", "X_pca"): np.ones((600, 2))}
    written = Result(arrays=arrays | {Slot("obsm", "new"): np.zeros((600, 3))}, notes={"more": {"k": 3}})
    with opened(paths["input"]) as root:
        streaming.write(root, paths["output"], new == "zarr", outline(root, Slot()), written)
    written.deliver(adata)
    result = load(paths["output"])
    assert_rest_kept(result, adata)
    assert result.uns["more"] == {"k": 3}


def test_the_command_knows_how_the_input_was_normalised(run, tmp_path):
    adata = cells()
    adata.uns["log1p"], adata.uns["condo_normalisation"] = {"base": 2}, {"method": "log_cpm"}
    save(adata, tmp_path / "in.h5ad")
    run(f"fit in.h5ad fit.npz {DESIGN}")
    assert cs.Correction.load(tmp_path / "fit.npz")._values.normalisation == {"method": "log_cpm"}


@dataclass(frozen=True)
class Widening(Operation):
    """Whole numbers, in more columns and with more stored values than it is given."""

    sparse: bool

    def result(self, given):
        return Form(8 * given.width, np.dtype(np.int32), self.sparse)

    def apply(self, block, cells):
        values = dense(block.values)
        result = np.tile(np.rint(values + values.max(axis=1, keepdims=True) * cells.source[:, None]), 8)
        return (sp.csr_matrix if self.sparse else np.asarray)(result.astype(np.int32))


@pytest.mark.parametrize("zarr_format", [0, 2])
@pytest.mark.parametrize(("layout", "sparse"), [("csr", True), ("csc", True), *((name, False) for name in LAYOUTS)])
def test_a_map_may_change_the_width_the_type_and_the_stored_values(tmp_path, monkeypatch, layout, sparse, zarr_format):
    monkeypatch.setattr(disk, "_VALUES_PER_BLOCK", 700)
    adata, sources = cells(layout, n_cells=200), Assignment(np.arange(200) % 2)
    with (
        h5py.File(save(adata, tmp_path / "in.h5ad"), "r+") as file,
        open_root(tmp_path / "out", "w", zarr_format) as out,
    ):
        if layout != "dense":
            del file["X/indices"]
            file["X/indices"] = adata.X.indices.astype(np.uint8)
        matrix = wrap(file["X"] if layout == "dense" else ad.io.sparse_dataset(file["X"]), 2)
        result = ad.io.read_elem(write_result(matrix, Widening(sparse), sources, out, "X"))
    assert sp.issparse(result) == sparse
    assert_same(result, wrap(adata.X, 1).transform(Widening(sparse), sources))
