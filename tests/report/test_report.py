import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from pages import MARKUP, Page
from studies import study

import condo_sc as cs
from condo_sc._cli import main

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SKEWED = {"t": {"A": 90, "B": 20}, "s": {"A": 20, "B": 90}}


def corrected(confounders="type", **options):
    adata = study(SKEWED, 40).adata
    cs.pp.correct(adata, "batch", confounders, target="t", **({"key_added": "condo"} | options))
    return adata


def test_the_page_stands_alone_and_keeps_text_as_text(write):
    adata = study({"t": {MARKUP: 90, "細胞": 20}, MARKUP: {MARKUP: 20, "細胞": 90}}, 40).adata
    adata.var_names = [f"{MARKUP}{i}" for i in range(40)]
    adata.obs.columns = ["batch", MARKUP]
    cs.pp.correct(adata, "batch", MARKUP, target="t", key_added="condo")
    page = write(adata, title=MARKUP)
    assert page.texts.count(MARKUP) > 3
    assert "細胞" in page.texts
    assert not {"script", "link", "a", "iframe"} & {tag for tag, _ in page.tags}
    sources = [found["src"] for _, found in page.tags if "src" in found]
    assert len(sources) >= 3
    assert all(source.startswith("data:image/png;base64,iVBOR") for source in sources)
    assert not re.search(r"url\(|@import|https?:", page.text)
    assert not plt.get_fignums()
    assert list(adata.uns) == ["condo"]


@pytest.mark.usefixtures("undrawn")
class TestVerdicts:
    def test_a_good_correction_with_the_scores_of_evaluate(self, write):
        page = write(adata := corrected())
        gaps = [cs.metrics.evaluate(adata, cv=cv).loc[0, ["before", "after"]] for cv in (None, 3)]
        assert page.verdict == "good"
        assert page.row("Gap") == [f"{value:.2f}" for value in np.ravel(gaps)]
        assert "McCarter" in page.text
        moved = (adata.layers["condo"] - adata.X)[adata.obs["batch"] == "s"].mean(axis=0)
        assert page.row("Change")[0] == f"g{abs(moved).argmax()}"
        assert f"{moved[abs(moved).argmax()]:+.2f}" in page.texts

    def test_a_blind_correction_of_skewed_batches_made_things_worse(self, write):
        adata, truth, *_ = study(SKEWED, 40)
        adata.X = truth
        cs.pp.correct(adata, "batch", [], target="t", key_added="condo")
        assert write(adata).verdict != "good"
        page = write(adata, confounder_keys="type")
        assert page.verdict == "worse"
        assert "Gap after" in page.texts

    def test_a_correction_from_other_data_is_judged_as_it_was_applied(self, write):
        adata = study({"t": {"A": 50}, "s": {"A": 50}}, 40, seed=1).adata
        cs.pp.apply(adata, cs.Correction.from_anndata(corrected()), key_added="condo")
        page = write(adata)
        assert page.verdict == "worse"
        assert "not the cells that the correction was learned from" in page.text

    @pytest.mark.parametrize("key", ["condo_state", "type"])
    def test_cells_that_lack_the_labels_of_the_fit(self, write, key):
        fitted, adata = study(SKEWED, 40).adata, study(SKEWED, 40, seed=1).adata
        if key == "type":
            cs.pp.correct(fitted, "batch", "type", target="t", key_added="condo")
        else:
            cs.pp.integrate(fitted, "batch")
        adata.obs.columns = ["batch", "annotated"]
        cs.pp.apply(adata, cs.Correction.from_anndata(fitted), key_added="applied")
        assert f"These cells lack {key!r}" in " ".join(write(adata).texts)
        assert "These cells lack" not in write(adata, confounder_keys="annotated").text

    def test_no_batch_effect(self, write):
        adata, truth, *_ = study({"t": {"A": 150}, "s": {"A": 150}}, 40)
        adata.X = truth
        cs.pp.correct(adata, "batch", "type", target="t", key_added="condo")
        assert "There was little batch effect to remove." in write(adata, cv=None).texts

    def test_every_warning_of_the_fit_is_shown(self, write):
        adata = study(SKEWED, 40).adata
        adata.obs.loc[adata.obs_names[:2], "batch"] = None
        with pytest.warns(UserWarning, match="no batch") as heard:
            cs.pp.correct(adata, "batch", "type", target="t", key_added="condo")
        page = write(adata)
        assert {str(one.message) for one in heard} <= set(page.texts)
        assert page.verdict == "mixed"
        del adata.uns["condo"]["notes"]
        assert "did not keep its warnings" in write(adata, cv=None).text

    def test_in_place_needs_the_values_from_before(self, write):
        adata, before = corrected(key_added=None), study(SKEWED, 40).adata
        with pytest.warns(UserWarning, match="no scores.*key_added='condo'"):
            page = write(adata)
        assert page.verdict == "unknown"
        assert "Scores" not in page.texts
        assert {"The design", "Methods"} <= set(page.texts)
        assert write(adata, before=before).text == write(corrected()).text
        adata.X = adata.X / 2
        assert write(adata, before=before, cv=None).verdict == "unknown"

    @pytest.mark.parametrize("kind", ["shift", "local", "affine"])
    def test_each_kind_of_map(self, write, kind):
        page = write(corrected(transform_type=kind), cv=2)
        assert "Held out, after" in page.texts
        assert float(page.row("Gap")[1]) < 0.5 * float(page.row("Gap")[0])
        assert f"transform_type = {kind}" in page.text

    def test_an_integration_is_confirmed_only_by_labels(self, write):
        adata = cs.datasets.simulate(400, 60, n_types=3, sparse=False, skew=1)
        cs.pp.integrate(adata, "batch", n_comps=8)
        page = write(adata)
        assert page.verdict == "unknown"
        assert "Purity" not in page.texts
        assert "inferred without labels" in page.text
        page = write(adata, confounder_keys="cell_type")
        assert "Held out, after" not in page.texts  # It is the stored embedding that these labels judge.
        assert float(page.row("Gap")[1]) < 0.5 * float(page.row("Gap")[0])

    @pytest.mark.parametrize("name", ["in.h5ad", "in.zarr", "in.csv"])
    def test_the_command_reports_on_the_values_that_it_replaces(self, write, name, tmp_path, monkeypatch, capsys):
        monkeypatch.chdir(tmp_path)
        adata, extra = study(SKEWED, 40).adata, []
        if name == "in.csv":
            adata.to_df().T.to_csv(name)
            adata.obs.to_csv("sheet.csv")
            extra = ["--samples", "sheet.csv"]
        else:
            adata.X = sp.csr_matrix(adata.X)
            (adata.write_h5ad if name == "in.h5ad" else adata.write_zarr)(name)
        design = ["--batch-key", "batch", "--confounder-keys", "type", "--target", "t"]
        assert main(["correct", name, name.replace("in", "out"), *design, *extra, "--report", "command.html"]) == 0
        assert "removed most" in capsys.readouterr().out
        page, expected = Page(tmp_path / "command.html"), write(corrected())
        assert all(page.row(score) == expected.row(score) for score in ("Gap", "Mixing", "Change"))

    def test_the_command_reports_on_an_integration(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        cs.datasets.simulate(400, 60, n_types=3, sparse=False, skew=1).write_h5ad("in.h5ad")
        assert main(["integrate", "in.h5ad", "out.h5ad", "--batch-key", "batch", "--report", "page.html"]) == 0
        assert "No labels confirm" in Page(tmp_path / "page.html").text


def test_a_bad_request_leaves_the_earlier_page(tmp_path):
    adata, path = corrected(), tmp_path / "page.html"
    path.write_text("earlier")
    for arguments, error, message in [
        ((adata, tmp_path / "data.h5ad"), ValueError, "must end in .html"),
        ((adata, tmp_path / "missing" / "page.html"), FileNotFoundError, "create the folder"),
        ((study(SKEWED).adata, path), KeyError, "no record"),
        ((pd.DataFrame(), path), TypeError, "must be an AnnData"),
        ((adata[adata.obs["batch"] == "s"], path), ValueError, "Scores compare batches"),
    ]:
        with pytest.raises(error, match=message):
            cs.report(*arguments)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
