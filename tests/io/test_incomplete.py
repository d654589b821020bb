"""Files that do not hold all that they say they do."""

import gzip
import re
import struct
import zipfile
import zlib

import numpy as np
import openpyxl
import pytest

import condo_sc as cs

SHEET = "sample,batch\nS1,a\nS2,b\n"
TABLE = "id\tS1\tS2\ng1\t1\t2\ng2\t3\t4\ng3\t5\t6\n"
VALUES = [[1, 3, 5], [2, 4, 6]]
DECLARED = {
    "GCT 1.2": f"#1.2\n3\t2\n{TABLE}",
    "GCT 1.3": "#1.3\n3\t2\t0\t1\n" + TABLE.replace("g1", "age\t50\t60\ng1"),
    "GCT from a spreadsheet": f"#1.2\t\t\n3\t2\t\n{TABLE}".replace("\t", ","),
    "series matrix": f'!Series_title\t"x"\n!Sample_title\tS1\tS2\n!Sample_taxid\t1\t1\n'
    f"!series_matrix_table_begin\n{TABLE}!series_matrix_table_end\n",
    "SOFT": f"^DATASET = x\n#S1 = a\n!dataset_table_begin\n{TABLE}!dataset_table_end\n",
}


@pytest.mark.parametrize("text", DECLARED.values(), ids=DECLARED)
def test_a_cut_after_any_line_is_refused(read, text):
    np.testing.assert_array_equal(read(text, SHEET).X, VALUES)
    lines = text.splitlines(True)
    for n_lines in range(2, len(lines)):
        with pytest.raises(ValueError, match="cut short"):
            read("".join(lines[:n_lines]) + "\n\n", SHEET)


def bgzip_block(data):
    packed = zlib.compress(data, wbits=-15)
    header = b"\x1f\x8b\x08\x04" + bytes(4) + b"\x00\xff\x06\x00BC\x02\x00"
    return header + struct.pack("<H", len(packed) + 25) + packed + struct.pack("<II", zlib.crc32(data), len(data))


@pytest.mark.parametrize(
    "packed",
    [gzip.compress(TABLE.encode()), b"".join(map(bgzip_block, [*TABLE.encode().splitlines(True), b""]))],
    ids=["gzip", "bgzip"],
)
def test_a_cut_after_any_compressed_byte_is_refused(read, packed):
    np.testing.assert_array_equal(read(packed, SHEET, ".tsv.gz").X, VALUES)
    for size in range(1, len(packed)):
        with pytest.raises(ValueError, match="not a whole gzip file"):
            read(packed[:size], SHEET, ".tsv.gz")


def workbook(path, rows, results=(), calculate_on_opening=True):
    """`results` are the type and the stored value of the first formulas."""
    book = openpyxl.Workbook()
    book.calculation.fullCalcOnLoad = calculate_on_opening
    for row in rows:
        book.active.append(row)
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    sheet = "xl/worksheets/sheet1.xml"
    for kind, value in results:
        computed = rf'\1 t="{kind}">\2<v>{value}</v>'
        parts[sheet] = re.sub(r'(<c r="\w+")>(<f>[^<]*</f>)(<v ?/>|<v></v>)', computed, parts[sheet], count=1)
    with zipfile.ZipFile(path, "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return path


FORMULAS = [["id", "S1", "S2"], ["g1", "=A9", 2], ["g2", 3, "=B9"]]


@pytest.mark.parametrize(
    ("results", "place"), [([], "B2"), ([("n", 1)], "C3"), ([("n", 0)] * 2, "B2"), ([("str", "")] * 2, "B2")]
)
def test_formulas_that_were_never_computed_are_refused(tmp_path, results, place):
    with pytest.raises(ValueError, match=f"formulas .* never computed, in '{place}'"):
        cs.io.read_table(workbook(tmp_path / "t.xlsx", FORMULAS, results))


@pytest.mark.parametrize(
    ("results", "expected"), [([("n", 0), ("n", 0)], [0, 0]), ([("str", ""), ("n", 4.5)], [np.nan, 4.5])]
)
def test_computed_formulas_give_their_values(tmp_path, results, expected):
    path = workbook(tmp_path / "t.xlsx", FORMULAS, results, calculate_on_opening=False)
    np.testing.assert_array_equal(cs.io.read_table(path).X.diagonal(), expected)


def test_a_formula_in_the_sample_sheet_counts_unless_its_line_is_skipped(tmp_path):
    (tmp_path / "t.tsv").write_text(TABLE)
    sheet = workbook(tmp_path / "s.xlsx", [["sample", "batch"], ["S1", "a"], ["S2", "=B2"]])
    with pytest.raises(ValueError, match=r"s\.xlsx' has formulas"):
        cs.io.read_table(tmp_path / "t.tsv", sheet)
    workbook(sheet, [["=TODAY()"], ["sample", "batch"], ["S1", "a"], ["S2", "b"]])
    assert list(cs.io.read_table(tmp_path / "t.tsv", sheet, samples_skip_rows=1).obs["batch"]) == ["a", "b"]


def test_a_cover_sheet_points_to_the_option_for_worksheets(tmp_path):
    with pytest.raises(ValueError, match="name another worksheet with worksheet"):
        cs.io.read_table(workbook(tmp_path / "t.xlsx", [["A study"], ["Exported today"]]))


def test_a_workbook_that_is_cut_short(tmp_path):
    whole = workbook(tmp_path / "t.xlsx", FORMULAS).read_bytes()
    for size in (0, len(whole) // 2, len(whole) - 1):
        (tmp_path / "t.xlsx").write_bytes(whole[:size])
        with pytest.raises(ValueError, match="not a whole xlsx"):
            cs.io.read_table(tmp_path / "t.xlsx")
