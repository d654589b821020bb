"""Files as other programs and other versions write them give the result that the data give in memory."""

import inspect
import json
import os
import shlex
import shutil
import subprocess
import sys
import warnings

import anndata as ad
import h5py
import hdf5plugin
import numpy as np
import oracles
import pytest
import scipy.sparse as sp
import zarr
from stored import (
    DESIGN,
    as_anndata_07,
    assert_rest_kept,
    assert_same,
    cells,
    furnished,
    in_memory,
    load,
    save,
)

import condo_sc as cs
from condo_sc._store import arrays

pytestmark = pytest.mark.filterwarnings("ignore:X is corrected, but")


def test_a_file_from_anndata_07_is_read_and_must_be_saved_again_to_be_copied(run, tmp_path):
    adata = cells()
    as_anndata_07(save(adata, tmp_path / "old.h5ad"))
    run(f"fit old.h5ad fit.npz {DESIGN}")
    assert_same(cs.pp.apply(adata, cs.Correction.load(tmp_path / "fit.npz"), out=True), in_memory(adata).X)
    advice = run(f"correct old.h5ad out.h5ad {DESIGN}", 1).err.split("as in ")[1].strip(".\n")
    with warnings.catch_warnings(action="ignore"):
        exec(advice, {"anndata": ad})
    run(f"correct new.h5ad out.h5ad {DESIGN}")
    assert_same(load(tmp_path / "out.h5ad").X, in_memory(adata).X)


ODD = {"none": None, "nested": {"a": [1, None]}, "mixed": [1, "a"], "ragged": [[1], [1, 2]], "large": 2**70}


def test_attributes_that_hdf5_cannot_hold_become_json(run, tmp_path):
    adata = furnished()
    tables = zarr.open_group(tmp_path / "spatial.zarr", mode="w").create_group("tables")
    with warnings.catch_warnings(action="ignore"):
        ad.io.write_elem(tables, "table", adata)
    places = ["/", "layers", "layers/counts", "obsm/X_pca"]
    for place in places:
        tables[f"table/{place}".rstrip("/")].attrs.update(ODD | {"names": ["a", "b"], "n": 3})
    assert "spatial.zarr/tables/table" in run(f"correct spatial.zarr out.h5ad {DESIGN}", 1).err
    run(f"correct spatial.zarr/tables/table out.h5ad {DESIGN}")
    assert_rest_kept(load(tmp_path / "out.h5ad"), adata, X=False)
    with h5py.File(tmp_path / "out.h5ad") as file:
        for found in (file[place].attrs for place in places):
            assert {key: json.loads(found[key]) for key in ODD} == ODD
            assert (list(found["names"]), found["n"]) == (["a", "b"], 3)


def test_attributes_that_zarr_cannot_hold_become_text(run, tmp_path):
    with h5py.File(save(furnished(), tmp_path / "in.h5ad"), "r+") as file:
        for place in ("/", "layers/counts"):
            file[place].attrs.update({"phase": 1j, "nothing": h5py.Empty("f4"), "address": file["X"].ref})
    run(f"correct in.h5ad out.zarr {DESIGN}")
    run(f"correct in.h5ad out.h5ad {DESIGN}")
    assert zarr.open_group(tmp_path / "out.zarr").attrs["phase"] == "1j"


def test_a_fresh_command_knows_the_codecs_and_prints_any_label(tmp_path):
    adata = oracles.counts()
    adata.obs["group"] = adata.obs["group"].replace("case", "IFN\N{GREEK SMALL LETTER GAMMA}")
    with h5py.File(save(adata, tmp_path / "in.h5ad"), "r+") as file:
        ad.io.write_elem(file, "X", adata.X, dataset_kwargs=dict(hdf5plugin.Zstd()))
        ad.io.write_elem(file["layers"], "other", adata.X, dataset_kwargs=dict(hdf5plugin.Blosc2()))
    arguments = shlex.split("test in.h5ad \u57fa.csv --log-cpm --key group --reference control --group IFN\u03b3")
    program = [sys.executable, "-c", "import sys; from condo_sc._cli import main; sys.exit(main())", *arguments]
    printed = subprocess.check_output(program, cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert rb"IFN\u03b3" in printed
    assert (tmp_path / "\u57fa.csv").read_text().count("\n") > 400


@pytest.mark.skipif("compat" not in inspect.signature(ad.io.write_elem).parameters, reason="needs anndata 0.14")
@pytest.mark.parametrize(("kind", "new"), [("h5ad", "h5ad"), ("zarr", "zarr")])
def test_names_listed_apart_from_their_elements(run, tmp_path, kind, new):
    adata = furnished()
    adata.obs["CD4/CD8"] = np.arange(600.0)
    adata.layers["a/b"], adata.uns["keys"], adata.uns["item_0"] = adata.X * 3, {"": 1}, "text"
    save(adata, tmp_path / f"in.{kind}", compat="0.14")
    run(f"correct in.{kind} first.h5ad {DESIGN} --layer a/b --source v2")
    run(f"correct first.h5ad out.{new} {DESIGN} --layer a/b --source v3")
    result = load(tmp_path / f"out.{new}")
    adata.layers["a/b"] = cs.pp.apply(adata, cs.Correction.from_anndata(result), layer="a/b", out=True)
    assert cs.Correction.from_anndata(result).sources == ("v2", "v3")
    assert_rest_kept(result, adata)
    assert (result.uns["keys"], result.uns["item_0"]) == ({"": 1}, "text")


@pytest.mark.parametrize(("layout", "new"), [("csc", "h5ad"), ("dense", "zarr")])
def test_attributes_of_a_fixed_length(run, tmp_path, layout, new):
    def fix(_, element):
        for key, value in element.attrs.items():
            if np.asarray(value).dtype.kind in "OU":
                element.attrs[key] = np.asarray(value).astype(bytes)

    adata = furnished(layout)
    with h5py.File(save(adata, tmp_path / "in.h5ad"), "r+") as file:
        file.attrs["made by"] = "another language"
        fix("", file)
        file.visititems(fix)
    run(f"correct in.h5ad out.{new} {DESIGN} --key-added new")
    result, expected = load(tmp_path / f"out.{new}"), in_memory(adata).X
    assert_same(result.layers["new"], expected)
    assert_rest_kept(result, adata)
    assert_same(ad.experimental.read_lazy(tmp_path / f"out.{new}").layers["counts"], adata.layers["counts"])
    if new == "zarr":
        assert zarr.open_group(tmp_path / "out.zarr").attrs["made by"] == "another language"


def test_linked_folders_are_copied(run, tmp_path):
    adata = furnished()
    store = save(adata, tmp_path / "in.zarr")
    (tmp_path / "elsewhere").mkdir()
    for i, part in enumerate(["X/data", "layers/counts/data", "layers", "obs/cell_type", "raw", "uns/notes"]):
        (store / part).symlink_to((store / part).rename(tmp_path / "elsewhere" / str(i)))
    run(f"correct in.zarr out.zarr {DESIGN} --key-added new")
    shutil.rmtree(tmp_path / "elsewhere")
    result = load(tmp_path / "out.zarr")
    assert_same(result.layers["new"], in_memory(adata).X)
    assert_rest_kept(result, adata)


def test_what_hdf5_keeps_elsewhere_is_copied(run, tmp_path):
    adata = furnished()
    adata.varm["outside"] = np.arange(80.0).reshape(40, 2)
    path, other = save(adata, tmp_path / "in.h5ad"), shutil.copy(tmp_path / "in.h5ad", tmp_path / "other.h5")
    with h5py.File(path, "r+") as file:
        for name in ("X", "layers/counts/data", "obs/cell_type", "uns"):
            del file[name]
            file[name] = h5py.ExternalLink("other.h5", name)
        file["layers/soft"] = h5py.SoftLink("/X")
        file["layers/hard"] = file["raw/X"]
        labels = dict(file["obsm/X_pca"].attrs)
        del file["obsm/X_pca"], file["varm/outside"]
        layout = h5py.VirtualLayout((600, 5), float)
        layout[:] = h5py.VirtualSource(str(other), "obsm/X_pca", (600, 5))
        file.create_virtual_dataset("obsm/X_pca", layout).attrs.update(labels)
        outside = file.create_dataset("varm/outside", data=adata.varm["outside"], external=tmp_path / "values.bin")
        outside.attrs.update(labels)
    run(f"correct in.h5ad out.h5ad {DESIGN}")
    other.unlink()
    (tmp_path / "values.bin").unlink()
    result = load(tmp_path / "out.h5ad")
    assert_same(result.X, in_memory(adata).X)
    assert_rest_kept(result, adata, X=False)
    for name in ("soft", "hard"):
        assert_same(result.layers[name], adata.X)


@pytest.mark.parametrize(
    ("layout", "codec", "kept"),
    [("csr", hdf5plugin.Zstd(5), 32015), ("dense", hdf5plugin.Blosc(), 32001), ("csr", hdf5plugin.BZip2(), 1)],
)
def test_the_result_is_compressed_if_the_input_is(run, tmp_path, layout, codec, kept):
    adata = cells(layout)
    with h5py.File(save(adata, tmp_path / "in.h5ad"), "r+") as file:
        ad.io.write_elem(file, "X", adata.X, dataset_kwargs=dict(codec))
    run(f"correct in.h5ad out.h5ad {DESIGN}")
    assert_same(load(tmp_path / "out.h5ad").X, in_memory(adata).X)
    with h5py.File(tmp_path / "out.h5ad") as file:
        values = file["X" if layout == "dense" else "X/data"]
        assert values.id.get_create_plist().get_filter(0)[0] == kept
        assert values.id.get_storage_size() < values.nbytes


@pytest.mark.parametrize(
    ("layout", "flags", "band", "shards"),
    [
        ("csr", "", 2**26, (3000,)),
        ("dense", "", 2000, (50, 20)),
        ("csc", "--no-keep-zeros", 2**26, (600, 40)),
    ],
)
def test_shards_are_kept_and_each_is_written_once(run, tmp_path, monkeypatch, layout, flags, band, shards):
    adata = cells(layout)
    root = zarr.open_group(tmp_path / "in.zarr", mode="w", zarr_format=3)
    grid = {"chunks": (100, 10), "shards": (200, 20)} if layout == "dense" else {"chunks": (500,), "shards": (3000,)}
    with warnings.catch_warnings(action="ignore"):
        ad.io.write_elem(root, "/", adata)
        ad.io.write_elem(root, "X", adata.X, dataset_kwargs=grid)
    written, store = [], zarr.storage.LocalStore.set
    monkeypatch.setattr(zarr.storage.LocalStore, "set", lambda *args: written.append(args[1]) or store(*args))
    monkeypatch.setattr(arrays, "_VALUES_PER_BAND", band)
    run(f"correct in.zarr out.zarr {DESIGN} {flags}")
    assert_same(load(tmp_path / "out.zarr").X, in_memory(adata, keep_zeros=False if flags else None).X)
    name = "X" if len(shards) == 2 else "X/data"
    assert zarr.open_array(tmp_path / "out.zarr" / name).shards == shards
    pieces = [key for key in written if key.startswith(f"{name}/c/")]
    assert len(pieces) == len(set(pieces)) > 0


def test_a_column_with_a_slash_as_older_versions_stored_it(run, tmp_path):
    adata = cells(n_cells=150)
    adata.obs["ratio"] = 0.0
    with h5py.File(save(adata, tmp_path / "in.h5ad"), "r+") as file:
        file["obs/CD4/CD8"] = file["obs/ratio"]
        file["obs"].attrs["column-order"] = [*adata.obs.columns, "CD4/CD8"]
    run(f"correct in.h5ad out.h5ad {DESIGN}")
    assert (load(tmp_path / "out.h5ad").obs["CD4/CD8"] == 0).all()
    assert "cannot hold the columns 'CD4/CD8'" in run(f"correct in.h5ad out.zarr {DESIGN}", 1).err


def test_a_file_with_no_x_and_no_mappings(run, tmp_path):
    adata = cells()
    with h5py.File(
        save(ad.AnnData(obs=adata.obs, var=adata.var, layers={"log": adata.X}), tmp_path / "in.h5ad"), "r+"
    ) as file:
        del file["uns"], file["varm"], file["obsm"]
        ad.io.write_elem(file["layers"], "empty", sp.csr_matrix(adata.shape, dtype=np.float32))
    assert "no 'X'. Its layers (--layer) are 'empty', 'log'" in run(f"correct in.h5ad out.h5ad {DESIGN}", 1).err
    run(f"correct in.h5ad out.h5ad {DESIGN} --layer log")
    result = load(tmp_path / "out.h5ad")
    assert result.X is None
    assert result.layers["empty"].nnz == 0
    assert_same(result.layers["log"], in_memory(adata).X)
