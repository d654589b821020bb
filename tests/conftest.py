import os
from pathlib import Path

import matplotlib
import pytest

matplotlib.use("Agg")


@pytest.fixture(scope="session")
def data_folder():
    """The folder of real data sets, which are not part of the repository."""
    folder = os.environ.get("CONDO_SC_TEST_DATA")
    if not folder:
        pytest.skip("set CONDO_SC_TEST_DATA to the folder of real data sets")
    return Path(folder)
