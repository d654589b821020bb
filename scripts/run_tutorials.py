"""Run the notebooks in tutorials/, and fail if a cell does.

    python scripts/run_tutorials.py [--save] [NOTEBOOK ...]

Each runs in an empty temporary folder, with the Python that runs this script.
"""

import argparse
import os
import re
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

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


def run(path: Path, save: bool) -> None:
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(notebook, timeout=900, kernel_name="python3", record_timing=False)
        client.execute(cwd=folder)
    if save:
        tidy(notebook)
        nbformat.write(notebook, path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("notebooks", nargs="*", type=Path, help="by default, all in tutorials/")
    parser.add_argument("--save", action="store_true", help="rewrite the notebooks with their new outputs")
    arguments = parser.parse_args()
    os.environ.pop("MPLBACKEND", None)  # Any other backend would leave the plots out of the notebook.
    for path in arguments.notebooks or sorted(TUTORIALS.glob("*.ipynb")):
        start = time.perf_counter()
        run(path, arguments.save)
        print(f"{path.name}: ran in {time.perf_counter() - start:.0f} s", flush=True)
