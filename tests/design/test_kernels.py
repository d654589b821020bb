import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics.pairwise import rbf_kernel
from variants import rmse

import condo_sc as cs
from condo_sc._design.kernels import gram_matrix

USERS = [
    {},
    {"divergence": "forward-kl"},
    {"divergence": "mmd"},
    {"transform_type": "affine"},
    {"transform_type": "affine", "divergence": "mmd"},
]


def like_content(first, second):
    return np.exp(-0.5 * (first.count("G") - second.count("G")) ** 2)


@pytest.mark.parametrize("options", USERS)
def test_strings_that_never_repeat(options):
    rng = np.random.default_rng(0)
    counts = rng.integers(8, 20, 200), rng.integers(0, 20, 200)
    words = [
        ["".join(rng.permutation(list("G" * n + "A" * (20 - n)))) + end for n in c]
        for c, end in zip(counts, "CT", strict=True)
    ]
    truth, target = (np.outer(count, [1, -0.5]) + rng.normal(size=(200, 2)) for count in counts)
    result = cs.ConDoAdapter(kernel=like_content, **options).fit_transform(2 * truth + 5, target, *words)
    assert rmse(result, truth) < 0.5


@pytest.mark.parametrize("options", [*USERS, {"model": "linear"}])
def test_a_scikit_learn_kernel(options):
    rng = np.random.default_rng(0)
    ages = rng.uniform(4, 8, 300), rng.uniform(0, 8, 300)
    truth, target = (np.outer(age, [2, -1]) + rng.normal(size=(300, 2)) for age in ages)
    assert rmse(cs.ConDoAdapter(kernel=RBF(0.5), **options).fit_transform(2 * truth + 5, target, *ages), truth) < 0.4


@pytest.mark.parametrize(
    "kernel", [RBF(1.0), lambda a, b: rbf_kernel(a, b, gamma=0.5), lambda a, b: np.exp(-0.5 * np.sum((a - b) ** 2))]
)
def test_kernels_of_arrays_and_of_single_values_agree(kernel):
    points = np.random.default_rng(0).normal(size=(6, 2))
    np.testing.assert_allclose(gram_matrix(kernel, pd.DataFrame(points)), rbf_kernel(points, gamma=0.5))


@pytest.mark.parametrize(
    ("kernel", "message"),
    [(lambda a, b: abs(len(a) - len(b)), "must be a similarity"), (RBF(), "kernel failed"), (len, "kernel failed")],
)
def test_a_bad_kernel_is_explained(kernel, message):
    with pytest.raises(ValueError, match=message):
        gram_matrix(kernel, pd.DataFrame({"word": ["a", "bb", "ccc"]}))
