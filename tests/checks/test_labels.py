import warnings

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from tissue import TYPES, tissue

import condo_sc as cs


def study(renamed=(), sizes=(20, 90, 60, 15, 40), seed=0):
    """Two batches, of which the second has some labels changed."""
    adata = ad.concat(
        [tissue([70, 30, 20, 80, 25], "a", seed=seed), tissue(sizes, "b", seed=seed, bias=0.4, depth=1.5)]
    )
    kind = adata.obs["type"].astype(str)
    adata.obs["label"] = kind.where(adata.obs["batch"] == "a", kind.replace(dict(renamed)))
    return adata


def heard(adata, keys="label", target="a", batch_key="batch"):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        cs.pp.fit(adata, batch_key, keys, target=target)
    return " ".join(str(one.message) for one in caught if "differ in meaning" in str(one.message))


@pytest.mark.parametrize(
    ("renamed", "lines"),
    [
        (
            {"B": "Mono", "Mono": "B"},
            ["'B' in batch 'b' looks like 'Mono' in 'a'", "'Mono' in batch 'b' looks like 'B' in 'a'"],
        ),
        ({"NK": "killer"}, ["'killer' in batch 'b' looks like 'NK' in 'a'"]),
        ({"CD4 T": "T", "CD8 T": "T"}, ["'T' in batch 'b' covers 'CD4 T', 'CD8 T' in 'a'"]),
        ({"CD4 T": "CD8 T"}, ["'CD8 T' in batch 'b' covers 'CD4 T', 'CD8 T' in 'a'"]),
    ],
)
def test_the_warning_names_the_labels_and_no_others(renamed, lines):
    assert f": {'; '.join(lines)}. " in heard(study(renamed))


def test_a_label_may_cover_three():
    adata = study({"CD8 T": "CD4 T", "NK": "CD4 T"}, sizes=(40, 60, 60, 40, 60))
    assert ": 'CD4 T' in batch 'b' covers 'CD4 T', 'CD8 T', 'NK' in 'a'. " in heard(adata)


@pytest.mark.parametrize("renamed", [{}, {"B": "Mono", "Mono": "B"}, {"NK": "killer"}, {"CD4 T": "T", "CD8 T": "T"}])
def test_findings_do_not_depend_on_units_order_or_a_shift(renamed):
    def problems(adata):
        table = cs.metrics.labels(adata, "batch", "label")
        return set(map(tuple, table[["batch", "label", "problem"]].to_numpy()))

    adata, rng = study(renamed), np.random.default_rng(0)
    shift = np.outer(adata.obs["batch"] == "b", rng.normal(0, 2, adata.n_vars))
    other = ad.AnnData(7 * (adata.X.toarray() + shift), adata.obs.copy())
    other.obs["batch"] = pd.Categorical(other.obs["batch"], ["b", "a"])
    assert problems(other[::-1, ::-1].copy()) == problems(adata)


def test_a_coarser_target_is_named_too():
    assert "'T' in batch 'b' covers 'CD4 T', 'CD8 T' in 'a'" in heard(study({"CD4 T": "T", "CD8 T": "T"}), target="b")


@pytest.mark.parametrize("seed", range(6))
def test_cluster_numbers_are_paired_up(seed):
    adata, rng = study(sizes=(20, 90, 60, 15, 40 * (seed % 2)), seed=seed), np.random.default_rng(seed)
    numbers = {
        "a": dict(zip(TYPES, range(5), strict=True)),
        "b": dict(zip(TYPES, [*rng.permutation(4), 4], strict=True)),
    }
    adata.obs["label"] = pd.Categorical(
        [numbers[batch][kind] for batch, kind in adata.obs[["batch", "type"]].to_numpy()]
    )
    message, moved = heard(adata), [kind for kind in TYPES if numbers["a"][kind] != numbers["b"][kind]]
    assert message.count("looks like") == len(moved)
    assert all(f"'{numbers['b'][kind]}' in batch 'b' looks like '{numbers['a'][kind]}'" in message for kind in moved)


@pytest.mark.parametrize("seed", range(8))
def test_right_labels_pass_in_silence_whatever_the_composition(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.choice([0, 0, 2, 8, 30, 100], (3, 5))
    sizes[:, seed % 5] += 10
    parts = [
        tissue(row, name, seed=seed, bias=0.6, depth=rng.uniform(0.5, 3))
        for row, name in zip(sizes, "abc", strict=True)
    ]
    assert not heard(ad.concat(parts), "type")


@pytest.mark.parametrize("seed", range(5))
def test_groups_that_differ_by_chance_along_one_factor_pass_in_silence(seed):
    rng = np.random.default_rng(seed)
    values = np.outer(rng.normal(size=24), rng.normal(size=200)) + rng.normal(0, 0.5, (24, 200))
    obs = pd.DataFrame({"batch": list("aabb" * 6), "label": list("xy" * 12)}, list(map(str, range(24))))
    assert not heard(ad.AnnData(values, obs))


def test_a_second_confounder_is_judged_within_the_first():
    adata = study({"B": "Mono", "Mono": "B"})
    likely = np.where(adata.obs["type"].isin(["CD4 T", "NK"]) == (adata.obs["batch"] == "a"), 0.9, 0.1)
    adata.obs["sex"] = np.where(np.random.default_rng(0).random(adata.n_obs) < likely, "F", "M")
    message = heard(adata, ["label", "sex"])
    assert "'label'" in message
    assert "'sex'" not in message


def test_spelling_is_noticed_without_any_signal_but_signs_are_not_spelling():
    values, names = np.random.default_rng(0).normal(size=(12, 20)), list(map(str, range(12)))

    def sheet(first, second):
        return ad.AnnData(
            values, pd.DataFrame({"batch": list("aabb" * 3), "label": ["x", first, "x", second] * 3}, names)
        )

    assert "'t-cells ' in batch 'b' looks like 'T_cell' in 'a'" in heard(sheet("T_cell", "t-cells "))
    assert not heard(sheet("CD4+ T", "CD4- T"))


def test_batches_with_the_same_fault_share_a_line():
    adata = ad.concat([tissue([25] * 5, name, bias=0.3) for name in "abcdef"])
    kind = adata.obs["type"].astype(str)
    adata.obs["label"] = kind.where(adata.obs["batch"] == "a", kind.replace({"NK": "killer"}))
    message = heard(adata)
    assert "'killer' in batch 'b'" in message
    assert message.count("looks like") == 1


@pytest.mark.parametrize(
    ("name", "batch_key", "label_key"),
    [
        ("pbmc_3chemistries", "batch", "cell_type"),
        ("pancreas_donors", "donor", "cell_type"),
        ("pancreas_shallow", "batch", "cell_type"),
        ("onek1k", "batch", "cell_type"),
        ("kang_ifnb", "batch", "cell_type"),
        ("mesc_2batches", "batch", "cell_type"),
        ("batchqc_signature", "batch", "condition"),
        ("proteomics_bxd", "batch", "Strain"),
    ],
)
def test_real_studies_pass_in_silence(data_folder, name, batch_key, label_key):
    adata = ad.read_h5ad(data_folder / f"{name}.h5ad")
    if adata.X.dtype.kind == "i":
        adata.X = adata.X.multiply(1e4 / adata.X.sum(axis=1)).tocsr().log1p()
    assert not heard(adata, label_key, None, batch_key)
