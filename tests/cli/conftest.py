import shlex
from types import SimpleNamespace

import pytest

from condo_sc._cli import main
from condo_sc._matrix import disk
from condo_sc._store import copying


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in a scratch folder, with blocks so small that any data fill several."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(disk, "_VALUES_PER_BLOCK", 2500)
    monkeypatch.setattr(copying, "_VALUES_PER_COPY", 2500)

    def run(command, status=0):
        try:
            found = main(shlex.split(command))
        except SystemExit as stop:
            found = stop.code
        out, err = capsys.readouterr()
        assert found == status, err
        return SimpleNamespace(out=out, err=err)

    return run
