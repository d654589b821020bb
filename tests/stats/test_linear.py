import numpy as np
import pytest

from condo_sc._stats.regress import LinearModel, fit_linear


@pytest.mark.parametrize("n_tested", [1, 3])
@pytest.mark.parametrize("seed", range(10))
def test_each_gene_s_fit_is_least_squares(seed, n_tested):
    rng, blocks = np.random.default_rng(seed), np.arange(16) % 3 if seed % 3 else np.full(16, -1)
    tested = np.c_[1e3 * rng.normal(size=(16, n_tested - 1)), rng.permutation(16) < 6]
    model = LinearModel(blocks, rng.normal(size=(16, 2))[:, [0, 1, 0]], tested)
    values, weights = rng.normal(size=(16, 60)), rng.random((16, 60)) * (rng.random((16, 60)) < 0.6)
    weights = weights[:, [0] * 60] if seed == 1 else weights
    found = fit_linear(values, weights, model)
    design = np.column_stack([blocks[:, None] == np.arange(3), model.covariates, tested])
    for gene, root in enumerate(np.sqrt(weights).T):
        x, y = design * root[:, None], values[:, gene] * root
        (coefficients, _, rank, _), (null, _, null_rank, _) = (
            np.linalg.lstsq(part, y, rcond=1e-11) for part in (x, x[:, :-n_tested])
        )
        squares = ((y - x @ coefficients) ** 2).sum()
        assert (found.rank[gene], found.squares[gene]) == (rank, pytest.approx(squares, abs=1e-7))
        explained = ((y - x[:, :-n_tested] @ null) ** 2).sum() - squares
        expected = np.r_[coefficients[-n_tested:], explained, np.linalg.norm(np.linalg.pinv(x, 1e-11)[-1])]
        np.testing.assert_allclose(
            [*found.effect[:, gene], found.explained[gene], found.unscaled[gene]],
            expected if rank == null_rank + n_tested else np.nan,
            rtol=1e-5,
        )
