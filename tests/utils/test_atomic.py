from pathlib import Path

import pytest

from condo_sc._utils import atomic
from condo_sc._utils.atomic import atomic_path, watching


def test_a_folder_survives_an_interrupt_while_it_is_replaced(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    (tmp_path / "out/precious").mkdir(parents=True)
    monkeypatch.setattr(Path, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt), atomic_path(tmp_path / "out") as scratch:
        scratch.mkdir()
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "precious"]


def test_a_writer_that_arrives_between_anothers_check_and_its_move_is_refused(tmp_path, monkeypatch):
    def write(text):
        with atomic_path(tmp_path / "out") as scratch:
            scratch.write_text(text)

    def check_and_be_overtaken(path, identity=atomic._identity):
        monkeypatch.undo()
        found = identity(path)
        with pytest.raises(FileExistsError, match="Another process"):
            write("second")
        return found

    with watching([tmp_path / "out"]):
        monkeypatch.setattr(atomic, "_identity", check_and_be_overtaken)
        write("first")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "first"}
