"""The same call on worker processes that talk over loopback, and in forked children."""

import os
import signal
import subprocess
import sys
import textwrap

import anndata as ad
import dask
import pytest
from distributed import Client, LocalCluster
from stored import assert_same, cells, save

import condo_sc as cs

DESIGN = ("batch", ["cell_type", "age"], None, "v1")
# dask takes a worker that a loaded machine has kept waiting for a dead one.
PATIENT = {
    "distributed.comm.timeouts.connect": "300s",
    "distributed.comm.timeouts.tcp": "300s",
    "distributed.scheduler.worker-ttl": None,
    "distributed.scheduler.allowed-failures": 10,
}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path_factory.mktemp("workers")}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set(PATIENT),
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=0, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize(("name", "layout"), [("a.h5ad", "csr"), ("a.zarr", "csc"), ("a.zarr", "dense")])
def test_workers_give_the_result_in_memory(client, tmp_path, name, layout):
    adata = cells(layout, n_cells=4500, age=True)
    on_disk = ad.experimental.read_lazy(save(adata, tmp_path / name))
    for data in (adata, on_disk):
        cs.pp.correct(data, *DESIGN)
    assert_same(on_disk.X, adata.X)
    assert any("condo-moments" in name for name in client.cluster.scheduler.task_prefixes)


def test_a_backed_layer_is_computed_by_the_workers(client, tmp_path):
    adata = cells(age=True)
    backed = ad.read_h5ad(save(adata, tmp_path / "a.h5ad"), backed="r")
    cs.pp.correct(backed, *DESIGN, key_added="fixed")
    assert_same(client.compute(backed.layers["fixed"]).result(), cs.pp.correct(adata, *DESIGN, out=True))


@pytest.mark.parametrize("step", ["fit", "apply"])
def test_a_worker_killed_midway_changes_nothing(client, tmp_path, step):
    adata = cells(n_cells=12_000, age=True)
    on_disk = ad.experimental.read_lazy(save(adata, tmp_path / "a.h5ad"))
    undisturbed, fuse, log = cs.pp.fit(on_disk, *DESIGN), tmp_path / "fuse", tmp_path / "log"
    fuse.touch()

    def die_once(block):
        with log.open("a") as file:
            file.write(".")
        if log.stat().st_size > 6:
            try:
                fuse.unlink()
            except FileNotFoundError:
                return block
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    client.wait_for_workers(2)
    on_disk.X = on_disk.X.map_blocks(die_once, meta=on_disk.X._meta)
    if step == "fit":
        correction = cs.pp.fit(on_disk, *DESIGN)
        assert correction.scale.equals(undisturbed.scale)
        assert correction.shift.equals(undisturbed.shift)
    else:
        assert_same(cs.pp.apply(on_disk, undisturbed, out=True), cs.pp.correct(adata, *DESIGN, out=True))
    assert not fuse.exists()
    assert log.stat().st_size > 12
    client.wait_for_workers(2)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_children_fit_after_their_parent_has(tmp_path):
    script = """
        import multiprocessing, sys
        import anndata as ad, dask.array as da, condo_sc as cs

        def fits(_=None):
            memory, backed = ad.read_h5ad(sys.argv[1]), ad.read_h5ad(sys.argv[1], backed="r")
            blocks = ad.AnnData(da.from_array(memory.X, (100, -1), asarray=False), memory.obs, memory.var)
            return [cs.pp.fit(a, "batch", "cell_type", target="v1", n_jobs=2).scale for a in (memory, backed, blocks)]

        expected = fits()
        with multiprocessing.get_context("fork").Pool(2) as pool:
            for found in pool.map_async(fits, range(2)).get(120):
                assert all(a.equals(b) for a, b in zip(found, expected, strict=True))
    """
    path = save(cells(), tmp_path / "a.h5ad")
    subprocess.run([sys.executable, "-c", textwrap.dedent(script), path], check=True, timeout=300)
