"""A mistake is one line and a non-zero exit, and no failure leaves anything behind."""

import signal
import subprocess
import sys
from dataclasses import fields

import h5py
import pytest
from stored import cells, contents, load, save

from condo_sc._cli import parse
from condo_sc._fit.options import Options

DESIGN = "--batch-key batch --confounder-keys cell_type --target v1"


@pytest.fixture
def folder(tmp_path):
    path = save(cells(), tmp_path / "in.h5ad")
    (tmp_path / "link.h5ad").symlink_to(path)
    (tmp_path / "hard.h5ad").hardlink_to(path)
    (tmp_path / "short.h5ad").write_bytes(path.read_bytes()[:5000])
    (tmp_path / "bad.h5ad").write_bytes(path.read_bytes())
    with h5py.File(tmp_path / "bad.h5ad", "r+") as file:
        file["X/indices"][100] = -5
    h5py.File(tmp_path / "plain.h5", "w").close()
    (tmp_path / "mine.zarr").mkdir()
    for name in ("old.h5ad", "table.csv", "mine.zarr/thesis.txt"):
        (tmp_path / name).write_text("precious")
    return tmp_path


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"correct none.h5ad out.h5ad {DESIGN}", "does not exist"),
        (f"correct in.h5ad in.h5ad {DESIGN} --overwrite", "same file"),
        (f"correct in.h5ad link.h5ad {DESIGN} --overwrite", "same file"),
        (f"correct in.h5ad hard.h5ad {DESIGN} --overwrite", "same file"),
        (f"fit in.h5ad in.h5ad {DESIGN} --overwrite", "same file"),
        (f"correct mine.zarr mine.zarr/out.zarr {DESIGN}", "inside"),
        (f"correct in.h5ad old.h5ad {DESIGN}", "--overwrite"),
        (f"correct in.h5ad mine.zarr {DESIGN} --overwrite", "will not replace"),
        (f"correct in.h5ad none/out.h5ad {DESIGN}", "create the folder"),
        (f"correct in.h5ad out.csv {DESIGN}", ".h5ad or .zarr"),
        (f"fit in.h5ad out.h5ad {DESIGN}", "saves a correction"),
        (f"correct table.csv out.csv {DESIGN}", "--samples"),
        (f"correct in.h5ad out.h5ad {DESIGN} --sep ,", "--sep describes a table"),
        (f"correct old.h5ad out.h5ad {DESIGN}", "not an h5ad file"),
        (f"correct mine.zarr out.h5ad {DESIGN}", "not an h5ad file"),
        (f"correct plain.h5 out.h5ad {DESIGN}", "does not hold an AnnData"),
        (f"correct short.h5ad out.h5ad {DESIGN}", "cut short"),
        (f"correct bad.h5ad out.h5ad {DESIGN}", "damaged"),
        (f"correct in.h5ad out.h5ad {DESIGN.replace('key batch', 'key lab')}", "--batch-key 'lab' is not a column"),
        (f"correct in.h5ad old.h5ad {DESIGN} --source v9 --overwrite", "'v1', 'v2', 'v3'"),
        (f"correct in.h5ad out.h5ad {DESIGN} --layer counts", "no 'layers.counts'"),
        (f"correct in.h5ad out.h5ad {DESIGN} --n-jobs 0", "--n-jobs must be"),
        (f"correct in.h5ad out.h5ad {DESIGN} --kernel no.such:thing", "cannot be imported"),
        ("apply in.h5ad out.h5ad --correction table.csv", "not a saved condo_sc correction"),
    ],
)
def test_mistakes(run, folder, command, message):
    before = contents(folder)
    printed = run(command, 1)
    assert message in printed.err
    assert printed.err.startswith("condo-sc: error: ")
    assert printed.err.count("\n") == 1
    assert contents(folder) == before


@pytest.mark.parametrize("command", ["", "correct a b --batch-key batch", f"correct a b {DESIGN} --model magic"])
def test_bad_usage_is_one_line(run, command):
    assert run(command, 2).err.count("\n") == 1


@pytest.mark.parametrize("name", ["out.h5ad", "out.zarr"])
def test_overwrite_replaces_the_whole_output(run, tmp_path, name):
    save(cells(), tmp_path / "in.h5ad")
    run(f"correct in.h5ad {name} {DESIGN} --key-added first")
    run(f"correct in.h5ad {name} {DESIGN} --key-added second --overwrite")
    assert set(load(tmp_path / name).layers) - {None} == {"second"}


def test_every_method_option_is_offered_with_the_same_default():
    args = parse(f"correct a b {DESIGN}".split())
    assert all(getattr(args, field.name) == field.default for field in fields(Options))


def in_child(folder, preparation, command):
    script = f"import os, sys\n{preparation}\nfrom condo_sc._cli import main\nsys.exit(main())"
    return subprocess.run([sys.executable, "-c", script, *command.split()], cwd=folder, capture_output=True, text=True)


def test_help_needs_no_scientific_stack(tmp_path):
    done = in_child(tmp_path, "sys.modules['numpy'] = None", "correct --help")
    assert done.returncode == 0
    assert "--confounder-keys" in done.stdout


def stopped_while_writing(folder, stop, on_hangup):
    """A child inherits what is done on SIGHUP, and the tests may run under nohup."""
    preparation = (
        f"import signal\nsignal.signal(signal.SIGHUP, signal.{on_hangup})\n"
        f"from condo_sc._anndata import streaming\nstreaming._verify = lambda *_: os.kill(os.getpid(), {int(stop)})"
    )
    return in_child(folder, preparation, f"correct in.h5ad old.h5ad {DESIGN} --overwrite")


def test_under_nohup_a_closed_terminal_stops_nothing(folder):
    assert stopped_while_writing(folder, signal.SIGHUP, "SIG_IGN").returncode == 0
    assert load(folder / "old.h5ad").shape == cells().shape


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_kill_while_writing_leaves_the_old_output(folder, stop):
    before = contents(folder)
    done = stopped_while_writing(folder, stop, "SIG_DFL")
    assert done.returncode in (128 + stop, -stop)
    after = contents(folder)
    assert {path: after[path] for path in before} == before
    assert all(stop == signal.SIGKILL and path.parent.suffix == ".partial" for path in after.keys() - before.keys())


@pytest.mark.parametrize(("name", "room"), [("out.h5ad", 20_000), ("out.h5ad", 130_000), ("out.zarr", 10_000)])
def test_a_full_disk_is_one_line_without_dask(run, folder, name, room):
    run(f"correct in.h5ad compiled.h5ad {DESIGN}")
    before = contents(folder)
    limit = f"import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))\nsys.modules['dask'] = None"
    done = in_child(folder, limit, f"correct in.h5ad {name} {DESIGN}")
    assert done.returncode == 1
    assert "was not written" in done.stderr
    assert done.stderr.count("\n") == 1
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("command", "flag", "first", "second"),
    [
        ("correct in out --confounder-keys", "--batch-key", "batch", "plate"),
        ("fit in out --confounder-keys", "--rng", "0", "1"),
        ("apply in out", "--correction", "a.npz", "b.npz"),
        ("integrate in out --batch-key a --batch-key b", "--layer", "a", "b"),
        ("reference in out", "--label-key", "a", "b"),
        ("map in out --reference r", "--batch-key", "batch", "plate"),
        ("test in out", "--group", "a", "b"),
    ],
)
def test_a_flag_of_one_value_is_refused_a_second(run, command, flag, first, second):
    error = run(f"{command} {flag} {first} {flag}={second}", 2).err
    assert flag in error
    assert f"takes one value, and was given {first!r}, {second!r}" in error
    once = [*command.split(), flag, second]
    assert parse([*once, flag, second]) == parse(once)
