"""Every example in the manual and in the docstrings runs, and the manual lists every public name."""

import doctest
import os
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import condo_sc as cs
from condo_sc._utils.messages import noting_warnings

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"```python\n(.*?)```", re.S)
PAGES = [page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))) if BLOCK.search(page.read_text())]
MODULES = [name for name in cs.__all__ if hasattr(getattr(cs, name), "__all__")]
PUBLIC = {name: getattr(cs, name) for name in cs.__all__ if name not in MODULES} | {
    f"{module}.{name}": getattr(getattr(cs, module), name) for module in MODULES for name in getattr(cs, module).__all__
}

# An example must raise no warning of ours, but those of other libraries vary with their versions.
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_s_examples_run(page, request, monkeypatch):
    code = "\n".join(BLOCK.findall(page.read_text()))
    if re.search(r"datasets\.(cellbench|rna_mixtures)\(", code):
        monkeypatch.setitem(os.environ, "CONDO_SC_DATA", str(request.getfixturevalue("data_folder") / "sc_mixology"))
    with noting_warnings() as warned:
        exec(compile(code, str(page), "exec"), {"__name__": "__main__"})
    assert warned == []


@pytest.mark.parametrize("name", [name for name, thing in PUBLIC.items() if ">>>" in thing.__doc__])
def test_a_docstring_s_examples_run(name):
    test = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {"__name__": "__main__"}, name, None, 0)
    with noting_warnings() as warned:
        assert not doctest.DocTestRunner().run(test).failed
    assert warned == []


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"^   ([\w.]+)$", (ROOT / "docs" / "api.md").read_text(), re.M)
    assert sorted(listed) == sorted(PUBLIC)
