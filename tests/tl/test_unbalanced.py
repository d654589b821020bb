import runpy
from pathlib import Path

import pytest


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_batch_in_the_model_prevents_the_false_discoveries():
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "differential_expression.py"))
    table = benchmark["measure"]("bulk, unbalanced", 1000, range(3))
    assert table.loc["corrected, t-test", "null calls"] > 10
    ours = table.loc[["uncorrected, batch in the model", "corrected, batch in the model"]]
    assert (ours["null calls"] <= 1).all()
    assert (ours["false share"] < 0.12).all()
    assert (ours["power"] > 0.2).all()
