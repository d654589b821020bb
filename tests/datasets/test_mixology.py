import gzip
import hashlib
import shutil
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import anndata
import numpy as np
import pandas as pd
import pytest

import condo_sc as cs
from condo_sc.datasets import _mixology

SHEET = "cell_line,cell_line_demuxlet\nA2,x,y\nA1,x,z\n"
SMALL = {
    "sc_celseq2.count.csv.gz": "A1,A2\ng1,1,0\ng2,3,4\ng3,5,6\n",
    "sc_celseq2.metadata.csv.gz": SHEET,
    "sc_dropseq.count.csv.gz": "A1,A2\ng3,7,8\ng1,0,9\n",
    "sc_dropseq.metadata.csv.gz": SHEET,
}


@pytest.fixture(autouse=True)
def upstream(tmp_path, monkeypatch):
    """An empty folder served on loopback in place of the real repository, and an empty cache."""
    folder = tmp_path / "upstream"
    folder.mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        server.folder = folder
        monkeypatch.setattr(_mixology, "_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("CONDO_SC_DATA", str(tmp_path / "cache"))
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def published(upstream, monkeypatch):
    for name, text in SMALL.items():
        content = gzip.compress(text.encode())
        (upstream.folder / name).write_bytes(content)
        monkeypatch.setitem(_mixology._SHA256, name, hashlib.sha256(content).hexdigest())
    return upstream.folder


@pytest.mark.parametrize(
    ("name", "reference"), [("cellbench", "cellbench_3cl_2protocols.h5ad"), ("rna_mixtures", "cellbench_rnamix.h5ad")]
)
def test_a_filled_cache_gives_the_published_data(name, reference, data_folder, monkeypatch, tmp_path):
    monkeypatch.setenv("CONDO_SC_DATA", str(data_folder / "sc_mixology"))
    adata, expected = getattr(cs.datasets, name)(), anndata.read_h5ad(data_folder / reference)
    assert (adata.X.format, adata.X.dtype, adata.X.has_canonical_format) == ("csr", np.int32, True)
    assert list(adata.var_names) == list(expected.var_names)
    assert (adata.X != expected.X).nnz == 0
    adata.write_h5ad(tmp_path / "saved.h5ad")
    pd.testing.assert_frame_equal(adata.obs, expected.obs, check_index_type=False, check_categorical=False)


def test_downloads_once_and_joins_by_name(published, tmp_path):
    cs.datasets.cellbench()
    assert {path.name for path in (tmp_path / "cache").iterdir()} == set(SMALL)
    shutil.rmtree(published)
    adata = cs.datasets.cellbench()
    assert adata.to_df().to_dict("list") == {"g1": [1, 0, 0, 9], "g3": [5, 6, 7, 8]}
    assert list(adata.obs["cell_line"]) == ["z", "y", "z", "y"]


def test_a_damaged_copy_is_downloaded_again(published, tmp_path):
    cs.datasets.cellbench()
    (tmp_path / "cache/sc_dropseq.count.csv.gz").write_bytes(b"damaged")
    assert cs.datasets.cellbench().X.sum() == 36


def test_a_changed_upstream_file_is_refused(published, tmp_path):
    (published / "sc_dropseq.count.csv.gz").write_bytes(gzip.compress(b"A1,A2\ng1,1,1\n"))
    with pytest.raises(OSError, match="does not match"):
        cs.datasets.cellbench()
    assert not (tmp_path / "cache/sc_dropseq.count.csv.gz").exists()


def test_offline_the_error_says_which_files_to_put_where(published, upstream, tmp_path):
    cs.datasets.cellbench()
    (tmp_path / "cache/sc_dropseq.count.csv.gz").write_bytes(b"damaged")
    (tmp_path / "cache/sc_dropseq.metadata.csv.gz").unlink()
    upstream.shutdown()
    upstream.server_close()
    with pytest.raises(OSError, match="CONDO_SC_DATA") as raised:
        cs.datasets.cellbench()
    message = str(raised.value)
    assert repr(str(tmp_path / "cache")) in message
    assert f"{_mixology._URL}sc_dropseq.metadata.csv.gz" in message
    assert "sc_dropseq.count.csv.gz (the copy in the folder has the wrong checksum)" in message
    assert "celseq2" not in message
