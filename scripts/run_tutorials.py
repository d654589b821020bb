"""Run the notebooks in tutorials/, and fail if a cell does.

    python scripts/run_tutorials.py [--save] [NOTEBOOK ...]

Each runs in an empty temporary folder, with the Python that runs this script. They share one process, whose variables
are cleared between them, since umap-learn compiles for a minute in each new one. With --save each has its own.
"""

import argparse
import os
import re
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

TUTORIALS = Path(__file__).parents[1] / "tutorials"
# Python prints a warning between the file that raised it and that file's line of code.
_WARNING = re.compile(r"^\r?\S.*?:\d+: (\w*Warning: .*\n)(?:  .*\n)?", re.MULTILINE)
_PROGRESS_BAR = re.compile(r"\r(?!\w*Warning: )[^\r\n]*\n?|^TqdmWarning: .*\n|^Compiling for .*\n", re.MULTILINE)


def tidy(notebook: nbformat.NotebookNode) -> None:
    """Keep the words of each warning, and drop local paths and progress bars."""
    for cell in notebook.cells:
        for output in list(cell.get("outputs", [])):
            if output.get("name") == "stderr":
                output.text = _PROGRESS_BAR.sub("", _WARNING.sub(r"\1", output.text.replace("\r", "\n\r"))).lstrip()
                if not output.text.strip():
                    cell.outputs.remove(output)


def execute(notebook: nbformat.NotebookNode, folder: str) -> None:
    NotebookClient(notebook, timeout=900, kernel_name="python3", record_timing=False).execute(cwd=folder)


def save(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        execute(notebook, folder)
    tidy(notebook)
    nbformat.write(notebook, path)


def check(paths: list[Path]) -> None:
    joined = new_notebook()
    with tempfile.TemporaryDirectory() as folder:
        for path in paths:
            own = tempfile.mkdtemp(prefix=path.stem, dir=folder)
            joined.cells.append(new_code_cell(f"%reset_selective -f .\n__import__('os').chdir({own!r})"))
            cells = nbformat.read(path, as_version=4).cells
            joined.cells += [
                new_code_cell(f"{cell.source}\n# {path.name}") for cell in cells if cell.cell_type == "code"
            ]
        execute(joined, folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("notebooks", nargs="*", type=Path, help="by default, all in tutorials/")
    parser.add_argument("--save", action="store_true", help="rewrite the notebooks with their new outputs")
    arguments = parser.parse_args()
    os.environ.pop("MPLBACKEND", None)  # Any other backend would leave the plots out of the notebook.
    paths = arguments.notebooks or sorted(TUTORIALS.glob("*.ipynb"))
    if arguments.save:
        for path in paths:
            save(path)
    else:
        check(paths)
    print(f"Ran {len(paths)} notebooks.")
