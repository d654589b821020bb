import matplotlib.figure
import pytest
from pages import Page

import condo_sc as cs


@pytest.fixture
def write(tmp_path):
    def write(adata, **options):
        headline = cs.report(adata, tmp_path / "page.html", **options)
        page = Page(tmp_path / "page.html")
        assert headline in page.texts
        return page

    return write


@pytest.fixture
def undrawn(monkeypatch):
    """Rendering takes most of the time."""
    monkeypatch.setattr(matplotlib.figure.Figure, "savefig", lambda *_, **__: None)
