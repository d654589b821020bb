import csv

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csc_matrix, csr_matrix

import condo_sc as cs
from condo_sc.io import _write


@pytest.mark.parametrize(
    ("text", "suffix", "options"),
    [
        ("probe id,001,b,c\nNA,1.5,NA,0.1\n007,4.0,5.0,-6.0\n", ".csv", {}),
        (",001,b,c\nNA,1.5,NA,0.1\n", ".csv", {}),
        ("001\tb\tc\nNA\t1.5\tNA\t0.1\n", ".txt", {}),
        ("sample\tg\tg\nc\t1.5\t2.5\n001\t0.1\tNA\nb\t3.0\t4.0\n", ".tsv", {}),
        ("gene;001;b;c\ng.1;1,5;NA;0,1\n", ".csv", {"decimal": ",", "samples_decimal": "."}),
    ],
)
@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_a_table_goes_out_as_it_came_in_even_through_h5ad(read, tmp_path, text, suffix, options):
    read(text, suffix=suffix, **options).write_h5ad(tmp_path / "study.h5ad")
    cs.io.write_table(anndata.read_h5ad(tmp_path / "study.h5ad"), tmp_path / f"out{suffix}")
    assert (tmp_path / f"out{suffix}").read_text() == text


@pytest.mark.parametrize("seed", range(24))
def test_awkward_names_and_every_digit_survive_and_no_cell_is_a_formula(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(_write, "_BLOCK_ENTRIES", 10)
    rng = np.random.default_rng(seed)

    def names(n, end):
        return ["".join(rng.choice(list("=+-@'\",;0.é#"), 3)) + f"{end}{i}" for i in range(n)]

    samples, genes = names(rng.integers(1, 8), "s"), names(rng.integers(1, 8), "g")
    X = rng.normal(size=(len(samples), len(genes))) * 10.0 ** rng.integers(-20, 20)
    X[rng.random(X.shape) < 0.1] = np.nan
    adata = anndata.AnnData(X, obs=pd.DataFrame(index=samples), var=pd.DataFrame(index=genes))
    adata.uns["condo_table"] = {"genes_as_rows": seed % 2 == 0, "corner": "=corner"}
    sep = ",\t;"[seed % 3]
    cs.io.write_table(adata, tmp_path / "out.txt", sep=sep)

    with (tmp_path / "out.txt").open(encoding="utf-8") as file:
        header, *rows = csv.reader(file, delimiter=sep)
    labels = header + [row[0] for row in rows]
    assert not any(label.startswith(tuple("=+-@")) for label in labels)
    listed = header[1:] if seed % 2 == 0 else labels[len(header) :]
    pd.DataFrame({"batch": "a"}, index=listed[::-1]).to_csv(tmp_path / "sheet.csv")
    again = cs.io.read_table(tmp_path / "out.txt", tmp_path / "sheet.csv")
    assert (list(again.obs_names), list(again.var_names)) == (samples, genes)
    assert again.uns["condo_table"]["corner"] == "=corner"
    np.testing.assert_array_equal(again.X, X)


@pytest.mark.parametrize("container", [np.array, csr_matrix, csc_matrix])
@pytest.mark.parametrize(("name", "sep"), [("out.csv", ","), ("out.TSV.gz", "\t")])
def test_pandas_reads_a_layer_of_any_anndata(tmp_path, container, name, sep):
    adata = cs.datasets.simulate(12, 7)
    truth = adata.layers["truth"].toarray()
    adata.layers["truth"] = container(truth)
    cs.io.write_table(adata[2:], tmp_path / name, layer="truth")
    table = pd.read_csv(tmp_path / name, sep=sep, index_col=0)
    assert list(table.index) == list(adata.var_names)
    np.testing.assert_array_equal(table.to_numpy(np.float32).T, truth[2:])


def test_refusals_write_nothing(tmp_path):
    adata = cs.datasets.simulate(12, 7)
    with pytest.raises(ValueError, match=r"End the name in \.csv"):
        cs.io.write_table(adata, tmp_path / "out.xls")
    with pytest.raises(KeyError, match="layers are 'truth'"):
        cs.io.write_table(adata, tmp_path / "out.csv", layer="corrected")
    with pytest.raises(ValueError, match="no values"):
        cs.io.write_table(adata[:0], tmp_path / "out.csv")
    assert not list(tmp_path.iterdir())


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def disk_full(self, file, **options):
        file.write("half")
        raise OSError("No space left on device")

    (tmp_path / "out.csv").write_text("old")
    monkeypatch.setattr(pd.DataFrame, "to_csv", disk_full)
    with pytest.raises(OSError, match="No space"):
        cs.io.write_table(cs.datasets.simulate(12, 7), tmp_path / "out.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
