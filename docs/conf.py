"""Sphinx settings. The manual builds without a network, and shows the tutorials as they were saved."""

import shutil
from pathlib import Path

import condo_sc

project = "condo_sc"
author = "The condo_sc developers"
copyright = author
release = condo_sc.__version__

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
html_theme = "furo"
html_title = project
default_role = "literal"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_use_param = napoleon_use_rtype = False
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"

# Sphinx reads only below this folder.
_DOCS = Path(__file__).parent
shutil.copytree(_DOCS.parent / "tutorials", _DOCS / "generated" / "tutorials", dirs_exist_ok=True)


def _relink(app, docname, source):
    """Links between pages and tutorials are written for the repository's layout."""
    source[0] = source[0].replace("](../docs/", "](../../").replace("](../tutorials/", "](generated/tutorials/")


def setup(app):
    app.connect("source-read", _relink)
