"""The page of a test."""

import numpy as np
import pandas as pd
import pytest
from pages import MARKUP, Page
from studies import annotate

import condo_sc as cs
from condo_sc._cli import main
from condo_sc._report.p_values import shape

pytestmark = pytest.mark.filterwarnings("ignore:One group wholly lacks")
run = cs.tl.differential_expression


@pytest.fixture
def adata():
    rng, i = np.random.default_rng(0), np.arange(36)
    values = rng.normal(8, 0.3, (36, 400))
    values[i % 3 == 1, :40] += 1.5
    values[i % 3 == 1, 7] += 3
    groups = {"group": np.array(list("abc"))[i % 3], "batch": np.where(i % 2, "x", "y"), "tissue": i // 18}
    return annotate(values, age=rng.uniform(20, 80, 36), **groups)


def n_images(page):
    return sum(tag == "img" for tag, _ in page.tags)


def test_two_groups_with_the_users_text_as_text(adata, write):
    adata.X[adata.obs["group"] == "a", 399] = np.nan
    adata.var_names = [f"{MARKUP}{i}" for i in range(400)]
    adata.obs[MARKUP] = adata.obs["group"].replace("b", MARKUP)
    result = run(adata, MARKUP, MARKUP, "a", batch_key="batch")
    page = write(result, title=MARKUP)
    assert f"Of 399 genes tested, {(result['fdr'] < 0.05).sum()} differ" in page.text
    assert page.row("Mean")[::3] == [f"{MARKUP}7", f"{result['logfoldchange'].iloc[7]:.2f}"]
    assert page.row("Absent from") == ["p", f"{MARKUP}399", "a", "not tested"]
    assert page.row("x")[:3] == ["6"] * 3
    assert n_images(page) == 3
    assert "script" not in {tag for tag, _ in page.tags}


@pytest.mark.usefixtures("undrawn")
class TestKinds:
    def test_an_f_test_has_no_volcano(self, adata, write):
        page = write(run(adata, design="~ batch + group", term="group"))
        assert n_images(page) == 2
        assert "an F-test" in page.text
        assert page.row("Mean")[0] == "g7"

    def test_a_trait_alone(self, adata, write):
        assert write(run(adata[adata.obs["group"] == "a"], design="~ age", term="age")).row("Replicates")[0] == "12"

    def test_each_level_has_its_plots(self, adata, write):
        result = run(adata, "group", "b", "a", by="tissue")
        page = write(result)
        assert "2 of the 2 levels of 'tissue'" in page.text
        assert n_images(page) == 6
        assert n_images(write(result[result["tissue"] == result["tissue"].iloc[0]].sort_values("p"))) == 3

    def test_a_batch_that_the_model_lacks_shows(self, adata, write):
        adata.X[adata.obs["batch"] == "x"] += np.random.default_rng(1).normal(0, 1, 400)
        assert write(run(adata, "group", "c", "a")).verdict == "mixed"
        assert write(run(adata, "group", "c", "a", batch_key="batch")).verdict == "plain"

    def test_the_command(self, adata, tmp_path, monkeypatch, capsys):
        monkeypatch.chdir(tmp_path)
        adata.write_h5ad("in.h5ad")
        command = ["test", "in.h5ad", "out.csv", "--design", "~ batch + group", "--term", "group", "--report"]
        (tmp_path / "old.html").write_text("earlier")
        for path in ("old.html", "in.h5ad", "out.csv", "missing/page.html"):
            assert main([*command, path]) == 1
        assert sorted(path.name for path in tmp_path.iterdir()) == ["in.h5ad", "old.html"]
        assert main([*command, "page.html"]) == 0
        assert "Wrote the report" in capsys.readouterr().out
        assert Page(tmp_path / "page.html").row("Mean")[0] == pd.read_csv("out.csv").iloc[0, 0]


def test_what_is_not_a_whole_result_is_refused(adata, tmp_path):
    result = run(adata, "group", "b", "a")
    for table, options, message in [
        (result[result["fdr"] < 0.05], {}, "Genes were removed"),
        (result.drop(columns="sd"), {}, "needs the columns 'sd'"),
        (result[:0], {}, "no rows"),
        (result, {"umap": True}, "describe a correction"),
    ]:
        with pytest.raises(ValueError, match=message):
            cs.report(table, tmp_path / "page.html", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("n", [500, 20_000])
@pytest.mark.parametrize(
    ("beta", "share", "sound", "words"),
    [
        ((1, 1), 1, True, "no peak"),
        ((0.1, 8), 0.2, True, "levels off"),
        ((0.1, 8), 0.9, True, "most genes"),
        ((2, 1), 1, False, "rises towards 1"),
        ((0.3, 0.3), 1, False, "peak at 0, but also"),
        ((3, 3), 1, False, "hump"),
    ],
)
def test_shapes(n, beta, share, sound, words):
    for rng in map(np.random.default_rng, range(5)):
        found = shape(np.where(rng.random(n) < share, rng.beta(*beta, n), rng.random(n)))
        assert found[0] == sound
        assert words in found[1]
