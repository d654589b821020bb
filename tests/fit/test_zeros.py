"""The automatic choice between keeping zeros and moving them."""

import numpy as np
from studies import annotate, dense, rmse

import condo_sc as cs


def depths():
    """Log counts of two batches, with the genes in order of detection."""
    rng = np.random.default_rng(0)
    batch, kind = np.arange(600) // 300, np.arange(600) % 2
    rates = np.exp(np.linspace(2.5, -3, 400) + rng.normal(0, 0.3, (2, 400))[kind] + rng.normal(0, 0.4, (2, 400))[batch])
    values = np.log1p(rng.poisson(rates) * rng.uniform(2, 3, (600, 1)))
    return annotate(values, batch=np.array(["t", "s"])[batch], type=kind.astype(str))


def test_the_gene_that_flips_the_choice_is_no_cliff():
    adata = depths()
    last = int(np.argmax(np.cumsum((adata.X[:300] == 0).mean(axis=0)) / np.arange(1, 401) > 0.4))

    def correct(n_genes, **options):
        correction = cs.pp.fit(part := adata[:, :n_genes].copy(), "batch", "type", target="t", **options)
        return correction.options["keep_zeros"], dense(cs.pp.apply(part, correction, out=True))[300:, : last - 40]

    (moves, before), (keeps, after), (_, forced) = correct(last), correct(last + 1), correct(last, keep_zeros=False)
    assert (moves, keeps) == (False, True)
    assert rmse(before, after) < rmse(forced, after) / 5
    assert abs(np.mean(before == 0) - np.mean(after == 0)) < 0.02
    np.testing.assert_array_equal(correct(last - 40)[1], correct(last - 40, keep_zeros=False)[1])


def test_the_genes_asked_for_have_no_say():
    adata = depths()
    assert cs.pp.fit(adata, "batch", "type", target="t", genes=list(adata.var_names[:50])).options["keep_zeros"]
