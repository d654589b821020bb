"""Values that an HDF5 file keeps in other files are read whole or refused, and those files are never replaced."""

import contextlib
import os

import anndata as ad
import h5py
import numpy as np
import pytest
from stored import DESIGN, assert_same, cells, contents, in_memory, load, save

import condo_sc as cs
from condo_sc._matrix.sources import source_files

VALUES = np.arange(1.0, 25).reshape(6, 4)


def store(path, values=VALUES, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("values", data=values, **options)


def make_virtual(file, key, name, like):
    layout = h5py.VirtualLayout(like.shape, like.dtype)
    layout[...] = h5py.VirtualSource(str(name), "values", like.shape)
    return file.create_virtual_dataset(key, layout)


def move_out(path, key, how, name="part.h5"):
    """Have the file `name`, beside `path`, hold the values of one of its arrays."""
    with contextlib.chdir(path.parent), h5py.File(path, "r+") as file:
        values, marks = file[key][...], dict(file[key].attrs)
        del file[key]
        if how == "raw":
            array = file.create_dataset(key, data=values, external=str(path.with_name(name)))
        elif how == "nested":
            store(name, values)
            with h5py.File("between.h5", "w") as between:
                make_virtual(between, "values", name, values)
            array = make_virtual(file, key, "between.h5", values)
        else:
            store(name, values)
            array = make_virtual(file, key, path.with_name(name) if how == "absolute" else name, values)
        array.attrs.update(marks)
    return path.with_name(name)


@pytest.fixture
def study(tmp_path):
    """A file in another folder than the working one."""
    (tmp_path / "data").mkdir()
    adata = cells(n_cells=150)
    adata.layers["dense"] = adata.X.toarray()
    return adata, save(adata, tmp_path / "data/in.h5ad")


@pytest.mark.parametrize(
    ("key", "how"),
    [
        ("X/data", "relative"),
        ("X/indptr", "absolute"),
        ("X/indices", "raw"),
        ("layers/dense", "nested"),
        ("obs/cell_type/codes", "relative"),
    ],
)
def test_the_command_needs_each_source_whole(run, tmp_path, study, key, how):
    adata, path = study
    part = move_out(path, key, how)
    run(f"correct data/in.h5ad good.h5ad {DESIGN}")
    for spoil in (lambda: os.truncate(part, part.stat().st_size - 8), part.unlink):
        spoil()
        for command in ("correct data/in.h5ad out.h5ad", "fit data/in.h5ad out.npz --log-cpm"):
            assert "part.h5" in run(f"{command} {DESIGN}", 1).err
    assert not list(tmp_path.glob("out*"))
    result = load(tmp_path / "good.h5ad")
    assert_same(result.X, in_memory(adata).X)
    assert_same(result.layers["dense"], adata.layers["dense"])


@pytest.mark.parametrize(
    ("how", "name", "command"),
    [
        ("relative", "part.h5ad", f"correct data/in.h5ad data/part.h5ad {DESIGN}"),
        ("nested", "part.h5ad", f"correct data/in.h5ad data/part.h5ad --log-cpm {DESIGN}"),
        ("raw", "part", f"fit data/in.h5ad data/part {DESIGN}"),
        ("absolute", "part", f"correct data/in.h5ad out.h5ad --report data/part {DESIGN}"),
        ("relative", "part", "integrate data/in.h5ad out.h5ad --batch-key batch --save data/part"),
    ],
)
def test_no_output_replaces_a_source(run, tmp_path, study, how, name, command):
    move_out(study[1], "layers/dense", how, name)
    before = contents(tmp_path)
    assert "keeps some of its data in" in run(f"{command} --overwrite", 1).err
    assert contents(tmp_path) == before


def test_no_output_replaces_a_file_that_only_links_on(run, tmp_path, study):
    with h5py.File(tmp_path / "data/between.h5ad", "w") as between:
        between["next"] = h5py.ExternalLink("part.h5", "values")
    store(tmp_path / "data/part.h5")
    with h5py.File(study[1], "r+") as file:
        file["uns/far"] = h5py.ExternalLink("between.h5ad", "next")
    assert "keeps some of its data in" in run(f"correct data/in.h5ad data/between.h5ad {DESIGN} --overwrite", 1).err


@pytest.mark.parametrize(("layout", "key", "how"), [("dense", "X", "nested"), ("csr", "X/data", "raw")])
def test_backed_data_need_their_sources_to_fit_and_to_compute(tmp_path, layout, key, how):
    adata = cells(layout, n_cells=150)
    part = move_out(save(adata, tmp_path / "in.h5ad"), key, how)
    backed = ad.read_h5ad(tmp_path / "in.h5ad", backed="r")
    result = cs.pp.correct(backed, "batch", "cell_type", target="v1", out=True)
    assert_same(result, in_memory(adata).X)
    backed.file.close()
    part.write_bytes(b"")
    with pytest.raises(ValueError, match=r"part\.h5"):
        result.compute()
    with pytest.raises(ValueError, match=r"part\.h5"):
        cs.pp.fit(ad.read_h5ad(tmp_path / "in.h5ad", backed="r"), "batch", "cell_type", target="v1")


@pytest.mark.parametrize(("key", "options"), [("layers/dense", {"layer": "dense"}), ("X/data", {})])
def test_what_anndata_loads_of_backed_data_needs_its_sources_too(study, key, options):
    adata, path = study
    part = move_out(path, key, "relative")
    backed = ad.read_h5ad(path, backed="r")
    found, expected = (cs.pp.fit(a[:120], "batch", "cell_type", target="v1", **options) for a in (backed, adata))
    np.testing.assert_allclose(found.shift, expected.shift)
    backed.file.close()
    part.unlink()
    with pytest.raises(ValueError, match=r"part\.h5"):
        cs.pp.fit(ad.read_h5ad(path, backed="r")[:120], "batch", "cell_type", target="v1", **options)


def assert_agrees_with_hdf5(path, source, expected=VALUES, **options):
    """The source is named if HDF5 gives the values, and refused if it does not."""
    with h5py.File(path, **options) as file:
        whole = False
        with contextlib.suppress(OSError):
            whole = np.array_equal(file["X"][...], expected)
        assert whole == (source is not None)
        if whole:
            assert source.resolve() in source_files(file["X"])
            np.testing.assert_array_equal(file["X"][...], expected)
        else:
            with pytest.raises(ValueError, match="takes values from"):
                source_files(file["X"])


@pytest.mark.parametrize("name", ["part.h5", "/moved/since/part.h5", "100%%.h5"])
@pytest.mark.parametrize("folder", ["data", "links", "work", "prefix", "elsewhere"])
def test_a_source_is_found_where_hdf5_finds_it(tmp_path, monkeypatch, name, folder):
    for each in ("data", "links", "work", "prefix", "elsewhere"):
        (tmp_path / each).mkdir()
    with h5py.File(tmp_path / "data/in.h5", "w") as file:
        make_virtual(file, "X", name, VALUES)
    (tmp_path / "links/in.h5").symlink_to(tmp_path / "data/in.h5")
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HDF5_VDS_PREFIX", str(tmp_path / "prefix"))
    store(source := tmp_path / folder / os.path.basename(name).replace("%%", "%"))
    assert_agrees_with_hdf5(tmp_path / "links/in.h5", None if folder == "elsewhere" else source, locking=False)


def test_a_source_that_lacks_the_array_or_some_rows(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        make_virtual(file, "X", "part.h5", VALUES)
    store(tmp_path / "part.h5", VALUES[:4])
    assert_agrees_with_hdf5(tmp_path / "in.h5", None)
    h5py.File(tmp_path / "part.h5", "w").close()
    assert_agrees_with_hdf5(tmp_path / "in.h5", None)


def test_a_source_in_the_same_file_and_a_circle(tmp_path):
    store(tmp_path / "in.h5")
    with h5py.File(tmp_path / "in.h5", "r+") as file:
        make_virtual(file, "X", ".", VALUES)
    assert_agrees_with_hdf5(tmp_path / "in.h5", tmp_path / "in.h5")
    with h5py.File(tmp_path / "in.h5", "r+") as file:
        del file["values"]
        with pytest.raises(ValueError, match="lead back"):
            source_files(make_virtual(file, "values", ".", VALUES))


def test_sources_that_grow_must_have_grown_alike(tmp_path):
    layout = h5py.VirtualLayout((6, 4), float, (None, 4))
    for name, columns in (("left.h5", slice(0, 2)), ("right.h5", slice(2, 4))):
        store(tmp_path / name, VALUES[:, columns], maxshape=(None, 2))
        source = h5py.VirtualSource(name, "values", (6, 2), maxshape=(None, 2))
        layout[: h5py.h5s.UNLIMITED, columns] = source[: h5py.h5s.UNLIMITED]
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_virtual_dataset("X", layout)
    assert_agrees_with_hdf5(tmp_path / "in.h5", tmp_path / "right.h5")
    store(tmp_path / "right.h5", VALUES[:5, 2:], maxshape=(None, 2))
    assert_agrees_with_hdf5(tmp_path / "in.h5", None)


def test_numbered_sources(tmp_path):
    settings, endless = h5py.h5p.create(h5py.h5p.DATASET_CREATE), h5py.h5s.UNLIMITED
    region = h5py.h5s.create_simple((6, 4), (endless, 4))
    region.select_hyperslab((0, 0), (endless, 1), (2, 1), (2, 4))
    settings.set_virtual(region, b"part%b.h5", b"values", h5py.h5s.create_simple((2, 4)))
    with h5py.File(tmp_path / "in.h5", "w") as file:
        h5py.h5d.create(file.id, b"X", h5py.h5t.NATIVE_DOUBLE, region, settings)
    for i in range(3):
        store(tmp_path / f"part{i}.h5", VALUES[2 * i : 2 * i + 2])
    assert_agrees_with_hdf5(tmp_path / "in.h5", tmp_path / "part2.h5")
