"""Tables as pipelines, repositories and instruments write them."""

import csv
import datetime

import anndata
import numpy as np
import openpyxl
import pandas as pd
import pytest

import condo_sc as cs

NAMES = ["S1", "S2", "S10", "S11"]
SHEET = "batch,sample\nb,S11\na,S1\nb,S10\na,S2\n"
VALUES = np.array([[6.5, 6.25, 7.5, 7.0], [9.0, 9.5, 10.25, 10.0], [3.5, 3.0, 4.5, 4.25]])
GENES = {"id": ["g1", "g2", "g3"]}
pytestmark = pytest.mark.filterwarnings("ignore:Matched . samples")


def samples(pattern="{}", values=VALUES):
    return {pattern.format(name): column for name, column in zip(NAMES, values.T, strict=True)}


def text(*parts):
    return pd.concat([pd.DataFrame(part) for part in parts], axis=1).to_csv(sep="\t", index=False)


def assert_is_the_study(adata):
    assert (list(adata.obs_names), list(adata.var_names)) == (NAMES, GENES["id"])
    assert list(adata.obs["batch"]) == ["a", "a", "b", "b"]
    np.testing.assert_array_equal(adata.X.T, VALUES)


ANNOTATED = {
    "symbols": text(GENES, {"symbol": ["NA", "", "1-Mar"]}, samples()),
    "numbers at both ends": text(GENES, {"EntrezID": [7157, 60, 1]}, samples(), {"gc_content": [0.5, 0.25, 0.75]}),
    "featureCounts": text(
        GENES, {"Chr": [1, 2, 3], "Strand": ["+", "-;-", "-"], "Length": [5, 6, 7]}, samples("b/{}.bam")
    ),
    "MaxQuant": text(
        GENES,
        {"Peptides S1": [6, 7, 8], "Mol. weight [kDa]": [7.5, 6.5, 5.5]},
        samples("Identification type {}", np.full((3, 4), "By matching")),
        samples("LFQ intensity {}"),
        {"Reverse": ["", "+", ""], "Potential contaminant": [""] * 3},
    ),
    "among the samples": text(
        GENES, dict([*samples().items()][:2]), {"note": list("abc")}, dict([*samples().items()][2:])
    ),
    "Windows paths": text(GENES, samples("D:\\2024\\{}.raw")),
    "STAR": text(GENES, samples("{}Aligned.out.bam")),
    "small letters": text(GENES, samples()).replace("S1", "s1"),
    "a folder for each run": text(GENES, samples("run1/{}.bam")).replace("run1/S10", "run2/S10"),
    "numbered by the sequencer": text(GENES, samples("{}_S9_L001")).replace("S1_S9", "S1_S2").replace("S2_S9", "S2_S1"),
}


@pytest.mark.parametrize("table", ANNOTATED.values(), ids=ANNOTATED)
def test_annotation_and_labels_come_back_even_through_h5ad(read, tmp_path, table):
    adata = read(table, SHEET)
    assert_is_the_study(adata)
    adata.write_h5ad(tmp_path / "study.h5ad")
    cs.io.write_table(anndata.read_h5ad(tmp_path / "study.h5ad"), tmp_path / "out.tsv")
    assert (tmp_path / "out.tsv").read_text() == table


def test_annotation_follows_a_subset(read, tmp_path):
    adata = read(ANNOTATED["numbers at both ends"], SHEET)
    assert adata.var["EntrezID"].dtype == np.int64
    cs.io.write_table(adata[[2, 0], 1:2], tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "id,EntrezID,S10,S1,gc_content\ng2,60,10.25,9.0,0.25\n"


def test_names_may_follow_the_samples(read):
    assert_is_the_study(read(text(samples(), {"Length": [5, 6, 7]}, GENES), SHEET))


def test_accents_match_in_either_form(read):
    assert read(text(GENES, samples("e\u0301{}")), SHEET.replace(",S", ",\xe9S")).obs_names[0] == "\xe9S1"


def test_the_sheet_may_have_the_files(read):
    both = "file,batch,sample\n" + "".join(f"{n}.fq,{b},{n}\n" for n, b in zip(NAMES, "aabb", strict=True))
    assert_is_the_study(read(text(GENES, samples()), both))
    adata = read(text(GENES, samples()), SHEET.replace(",S", ",fastq/S"))
    assert list(adata.obs_names) == [f"fastq/{name}" for name in NAMES]
    assert list(adata.obs["batch"]) == ["a", "a", "b", "b"]


def test_where_samples_are_rows_their_annotation_comes_back(read, tmp_path):
    table = text(
        {"file": [f"{n}.mzML" for n in NAMES], "kind": list("qssq")}, dict(zip(GENES["id"], VALUES, strict=True))
    )
    adata = read(table, SHEET)
    assert_is_the_study(adata)
    cs.io.write_table(adata, tmp_path / "out.tsv")
    assert (tmp_path / "out.tsv").read_text() == table


PLAIN = text(GENES, samples())
HEADER, BODY = PLAIN.split("\n", 1)
WRAPPED = {
    "series matrix": f'!Series_title\t"a "b"\n!Sample_title{HEADER[2:]}\n'
    f"!series_matrix_table_begin\n{PLAIN}!series_matrix_table_end\n",
    "SOFT": f"^DATASET = x\n#S1 = Value for S1\n!dataset_table_begin\n{PLAIN}!dataset_table_end\n",
    "GCT 1.2": "#1.2\n3\t4\n" + ANNOTATED["symbols"],
    "GCT 1.3": f"#1.3\n3\t4\t0\t2\n{HEADER}\nage\t5\t6\t7\t8\nsex\tf\tm\tf\tm\n{BODY}",
    "featureCounts": '# Program:featureCounts; Command:"featureCounts" "-a" "x"\n' + ANNOTATED["featureCounts"],
    "R": r""""note" "S1" "S2" "S10" "S11"
"g1" "a \"b\", c" 6.5 6.25 7.5 7
"g2" "5\" x" 9 9.5 10.25 10
"g3" NA 3.5 3 4.5 4.25
""",
}


@pytest.mark.parametrize("table", WRAPPED.values(), ids=WRAPPED)
def test_preambles_and_end_markers(read, table):
    assert_is_the_study(read(table, SHEET))


def test_the_quotation_marks_of_r(read):
    assert list(read(WRAPPED["R"], SHEET).var["note"]) == ['a "b", c', '5" x', "NA"]


def test_geo_writes_null_for_missing(read):
    assert np.isnan(read(WRAPPED["SOFT"].replace("6.5", "null"), SHEET).X[0, 0])
    with pytest.raises(ValueError, match="several of GEO's tables"):
        read(WRAPPED["SOFT"] * 2, SHEET)


def test_a_row_of_groups_is_no_gene(read):
    with pytest.warns(UserWarning, match="rows 'Label' .* left out"):
        assert_is_the_study(read(f"{HEADER}\nLabel\tx\ty\tx\ty\n{BODY}", SHEET))


def test_gct_goes_out_as_gct(read, tmp_path):
    cs.io.write_table(read(WRAPPED["GCT 1.2"], SHEET), tmp_path / "out.gct")
    assert (tmp_path / "out.gct").read_text() == WRAPPED["GCT 1.2"]


def test_what_was_matched_is_said(read):
    with pytest.warns(UserWarning, match="Matched 4 samples .* 'S1Aligned.out.bam' as 'S1'"):
        read(ANNOTATED["STAR"], SHEET)


def test_s1_is_not_s10(read):
    table = text(GENES, samples("x/{}.bam")).replace("S1.bam", "S100.bam")
    with pytest.raises(ValueError, match=r"does not list: 'x/S100\.bam'\. Only the sheet has 'S1'"):
        read(table, SHEET)


@pytest.mark.parametrize(
    ("pattern", "name", "column"),
    [
        ("{}", "S3", [1000, 0, 0]),
        ("{}", "S3", [np.nan] * 3),
        ("{}", "pool", [6.5, 9.5, 3.5]),
        ("{}", "S1_again", [6.5, 9.5, 3.5]),
        ("LFQ {}", "LFQ pool", [1000, 0, 0]),
        ("run1/{}.bam", "run2/S3.bam", [6.5, 9.5, 3.5]),
    ],
)
def test_a_forgotten_sample_is_an_error_unless_declared(read, pattern, name, column):
    table = text(GENES, {name: column}, samples(pattern))
    with pytest.raises(ValueError, match=f"does not list: '{name}'.*annotation='{name}'"):
        read(table, SHEET)
    assert_is_the_study(read(table, SHEET, annotation=name))


@pytest.mark.parametrize(
    ("pattern", "name", "column"),
    [("{}", "blank", [0.01, 0, 0.02]), ("{}", "ALL", [6.5, 9.5, 3.5]), ("{}.bam", "pool", [6.5, 9.5, 3.5])],
)
def test_a_doubtful_column_is_named(read, pattern, name, column):
    with pytest.warns(UserWarning, match=f"does not list the columns '{name}'"):
        assert_is_the_study(read(text(GENES, samples(pattern), {name: column}), SHEET))


@pytest.mark.parametrize(
    ("wanted", "other"), [("LFQ intensity *", "Intensity *"), ("* Intensity", "* MaxLFQ Intensity"), ("*", "* p")]
)
def test_two_families_need_a_choice(read, wanted, other):
    table = text(GENES, samples(other.replace("*", "{}"), VALUES + 1), samples(wanted.replace("*", "{}")))
    with pytest.raises(ValueError, match="sample_pattern=") as raised:
        read(table, SHEET)
    assert repr(wanted) in str(raised.value)
    assert_is_the_study(read(table, SHEET, sample_pattern=wanted))
    np.testing.assert_array_equal(read(table, SHEET, sample_pattern=other).X.T, VALUES + 1)


@pytest.mark.parametrize(
    "patterns",
    [
        ["LFQ intensity *", "Peptides *", "Intensity *", "iBAQ *", "MS/MS count *"],
        ["Intensity *", "Unique peptides *", "Sequence coverage * [%]"],
        ["Reporter intensity corrected *", "Reporter intensity *", "Reporter intensity count *"],
        ["* MaxLFQ Intensity", "* Spectral Count", "* Intensity", "* MaxLFQ Unique Intensity"],
        ["Abundance: *", "Abundance Ratio: *", "Abundances Count: *"],
        ["* count", "* TPM", "* length"],
    ],
    ids=lambda patterns: patterns[0],
)
def test_the_family_that_is_advised_holds_the_amounts(read, patterns):
    for order in (patterns, patterns[::-1]):
        with pytest.raises(ValueError, match="Say which") as raised:
            read(text(GENES, *(samples(pattern.replace("*", "{}")) for pattern in order)), SHEET)
        assert str(raised.value).endswith(f"sample_pattern={patterns[0]!r}.")


def test_the_layout_holds_no_empty_array_for_a_lazy_reader_to_fail_on(read):
    assert all(np.size(value) for value in read(PLAIN, SHEET).uns["condo_table"].values())


@pytest.mark.parametrize("seed", range(12))
def test_samples_are_never_mixed_up(read, seed):
    rng = np.random.default_rng(seed)
    names = rng.permutation(["1", "10", "a1", "a10", "a1_b", "ko_a1", "b", "A 2"])
    prefix, suffix = rng.choice(["", "out/", "Area: "]), rng.choice(["", ".bam", " (raw)"])
    table = text(GENES, {f"{prefix}{name}{suffix}": [i + 0.5] * 3 for i, name in enumerate(names)})
    sheet = pd.DataFrame({"truth": np.arange(8) + 0.5, "name": names}).sample(frac=1, random_state=seed)
    adata = read(table, sheet.reset_index(drop=True).to_csv(), sample_pattern=f"{prefix}*{suffix}")
    np.testing.assert_array_equal(adata.X[:, 0], adata.obs["truth"])


def test_without_a_sheet(tmp_path):
    path = tmp_path / "new.tsv"
    path.write_text(ANNOTATED["featureCounts"])
    np.testing.assert_array_equal(cs.io.read_table(path).X.T, VALUES)
    path.write_text(text({"sample": NAMES}, dict(zip(GENES["id"], VALUES, strict=True))))
    np.testing.assert_array_equal(cs.io.read_table(path, genes=["g2"]).X.T, VALUES)
    path.write_text(text(GENES, samples("Peptides {}", VALUES // 4), samples("LFQ {}")))
    with pytest.raises(ValueError, match="sample_pattern="):
        cs.io.read_table(path)
    np.testing.assert_array_equal(cs.io.read_table(path, sample_pattern="LFQ *").X.T, VALUES)


@pytest.fixture
def workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.title = "values"
    genes = (
        [gene, "two\nlines", *row] for gene, row in zip(["001", "NA", datetime.date(2024, 3, 1)], VALUES, strict=True)
    )
    for row in [["A title"], [], ["id", "note", *NAMES], *genes]:
        book.active.append(row)
    sheet = book.create_sheet("design")
    for row in [["sample", "batch"], *zip(NAMES, [1.0, 1, 2, 2], strict=True)]:
        sheet.append(row)
    book.save(tmp_path / "study.xlsx")
    return tmp_path / "study.xlsx"


def test_one_workbook_may_hold_both(workbook):
    with pytest.warns(UserWarning, match="the first was read|2024-03-01 .* mend dates") as caught:
        adata = cs.io.read_table(workbook, workbook, samples_worksheet="design", categorical="batch")
    assert len(caught) == 2
    assert list(adata.var_names[:2]) == ["001", "NA"]
    assert list(adata.obs["batch"]) == ["1", "1", "2", "2"]
    np.testing.assert_array_equal(adata.X.T, VALUES)
    with pytest.raises(ValueError, match=r"no worksheet 'x'\. It has 'values', 'design'"):
        cs.io.read_table(workbook, worksheet="x")


def test_text_stays_text_in_a_workbook_and_in_csv(read, tmp_path):
    notes = ["=1+1", "#REF!", "@SUM(A1)"]
    adata = read(text({"=id": ["007", "=A1", "1-Mar"], "=note": notes}, samples()), SHEET)
    adata.X[0, 0] = np.nan
    cs.io.write_table(adata, tmp_path / "out.xlsx")
    rows = list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.iter_rows())
    assert [row[1].value for row in rows] == ["=note", *notes]
    assert {cell.data_type for row in rows for cell in row[:2]} == {"s"}
    again = cs.io.read_table(tmp_path / "out.xlsx", tmp_path / "sheet.csv")
    pd.testing.assert_frame_equal(again.to_df(), adata.to_df())
    cs.io.write_table(adata, tmp_path / "out.csv")
    assert not any(
        cell.startswith(("=", "@"))
        for row in csv.reader((tmp_path / "out.csv").read_text().splitlines())
        for cell in row
    )


def test_a_workbook_s_errors_are_named(tmp_path):
    pd.DataFrame({"S1": [1.5, "#DIV/0!"]}, ["a", "b"]).to_excel(tmp_path / "table.xlsx")
    with pytest.warns(UserWarning, match="1 cells .* hold errors"):
        np.testing.assert_array_equal(cs.io.read_table(tmp_path / "table.xlsx").X, [[1.5, np.nan]])


def test_what_a_workbook_cannot_hold_is_refused(tmp_path):
    wide, odd = anndata.AnnData(np.zeros((2**14, 1))), anndata.AnnData(pd.DataFrame({"a\x07": [1.0]}, index=["s"]))
    for adata, message in ((wide, "more than a worksheet holds"), (odd, "control characters")):
        with pytest.raises(ValueError, match=message):
            cs.io.write_table(adata, tmp_path / "out.xlsx")
    assert not list(tmp_path.iterdir())
