import anndata as ad
import pytest
from cell_types import make_cells
from embeddings import laid_on, strewn_among
from pages import MARKUP, Page

import condo_sc as cs
from condo_sc._cli import main

SIZES = [[120, 60, 60, 0], [60, 120, 0, 60]]


def integrated(adata=None):
    adata = make_cells(SIZES) if adata is None else adata
    cs.pp.integrate(adata, "batch")
    return adata


@pytest.mark.usefixtures("undrawn")
class TestThePage:
    def test_a_sound_integration_shows_what_has_no_counterpart(self, write):
        page, found = write(adata := integrated()), cs.metrics.damage(adata)
        assert page.verdict == "unknown"
        assert f"None of {len(found.clusters)} clusters" in page.text
        assert f"{adata.obs['condo_state'].isna().sum()} of 480 cells have no counterpart" in page.text
        assert len(found.unmatched) > 1
        assert set(found.unmatched["markers"]) <= set(page.texts)

    @pytest.mark.parametrize("labels", [None, "truth"])
    def test_a_fusion_in_the_stored_embedding_leads_the_verdict(self, write, labels, monkeypatch):
        adata = integrated()
        adata.obsm["X_condo"] = laid_on(adata, "t2", "t3", adata.obsm["X_condo"])
        monkeypatch.setattr(cs.pp, "integrate", None)
        page, fused = write(adata, confounder_keys=labels), cs.metrics.damage(adata).fused
        assert page.verdict in ("mixed", "worse")
        assert f"|{len(fused)} of 10 clusters were fused with" in page.text
        assert set(fused["higher"]) <= set(page.texts)

    def test_a_fusion_in_one_batch_of_many_names_the_batch(self, write):
        adata = integrated(make_cells([[12] * 6] * 16, effect=0.1))
        adata.obsm["X_condo"] = strewn_among(adata, "b3", "t0", "t1", adata.obsm["X_condo"])
        assert "% in 'b3'." in write(adata).text

    def test_an_integration_that_also_corrected_genes_needs_no_key(self, write):
        cs.pp.integrate(adata := make_cells(SIZES), "batch", layer_added="genes")
        assert f"None of {len(cs.metrics.damage(adata).clusters)} clusters" in write(adata).text
        cs.pp.correct(adata, "batch", "truth", key_added="genes")
        with pytest.raises(KeyError, match="Several corrections"):
            write(adata)

    def test_the_command_shows_what_the_function_does(self, write, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        make_cells(SIZES).write_h5ad("in.h5ad")
        flags = ["--batch-key", "batch", "--key-added", "X_mine", "--report", "command.html"]
        assert main(["integrate", "in.h5ad", "out.h5ad", *flags]) == 0
        pages = Page(tmp_path / "command.html"), write(ad.read_h5ad("out.h5ad"))
        command, function = (page.text.split("Damage, seen")[1].split("The design")[0] for page in pages)
        assert command == function
        assert "Mostly in batches" in command


def test_names_stay_text(write):
    adata = make_cells(SIZES)
    adata.var_names = MARKUP + adata.var_names
    adata.obs["batch"] = adata.obs["batch"].cat.rename_categories(lambda name: MARKUP + name)
    adata.obsm["X_condo"] = laid_on(adata, "t2", "t3", integrated(adata).obsm["X_condo"])
    page = write(adata)
    assert "script" not in {name for name, _ in page.tags}
    assert set(cs.metrics.damage(adata).fused["higher"]) <= set(page.texts)
