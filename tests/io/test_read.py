import gzip

import numpy as np
import pytest

TABLE = "gene,001,b,c\nNA,1.5,2,3\n1-Mar,4,NA,6.25\n007,-7,8,\n"
SHEET = "id,batch,age\nc,02,50\n001,01,31.5\nb,01,\n"


def european(text):
    return text.replace(",", ";").replace(".", ",")


def assert_is_the_study(adata):
    assert list(adata.obs_names) == ["001", "b", "c"]
    assert list(adata.var_names) == ["NA", "1-Mar", "007"]
    np.testing.assert_array_equal(adata.X.T, [[1.5, 2, 3], [4, np.nan, 6.25], [-7, 8, np.nan]])
    assert list(adata.obs) == ["batch", "age"]
    assert list(adata.obs["batch"]) == ["01", "01", "02"]
    np.testing.assert_array_equal(adata.obs["age"], [31.5, np.nan, 50])


SAVED_AS = {
    "plain": lambda text: text,
    "tabs": lambda text: text.replace(",", "\t"),
    "semicolons": lambda text: text.replace(",", ";"),
    "excel": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "pandas": lambda text: text[text.index(",") :],
    "R's short header": lambda text: text[text.index(",") + 1 :],
    "quoted": lambda text: '"' + text.replace(",", '","').replace("\n", '"\n"')[:-1],
    "padded": lambda text: text.replace(",", " , ").replace("\n", "\xa0\n"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n,,\n\n"),
    "empty columns": lambda text: text.replace("\n", ",,\n"),
    "empty columns at the left": lambda text: "".join(f",,{line}" for line in text.splitlines(True)),
    "comma after each row": lambda text: text.replace("\n", ",\n").replace(",\n", "\n", 1),
    "no last newline": lambda text: text[:-1],
    "title": lambda text: "Bladder study\n" + text,
    "titles from Excel": lambda text: "Bladder study,,\n,,\nrun 2,,\n" + text,
    "Excel's separator line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "comments": lambda text: "# made by a, b, c, d, e and f\n" + text + "# end\n",
    "header after #": lambda text: "# from biom\n#" + text,
    "spaces": lambda text: text.replace(",", " "),
    "row numbers": lambda text: "".join(f"{i or ''},{line}" for i, line in enumerate(text.splitlines(True))),
    "minus sign": lambda text: text.replace("-7", "\N{MINUS SIGN}7"),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_ways_of_saving_give_the_same_result(read, save):
    assert_is_the_study(read(save(TABLE), SHEET))
    assert_is_the_study(read(TABLE, save(SHEET)))


def test_genes_as_columns(read):
    assert_is_the_study(read("sample,NA,1-Mar,007\n001,1.5,4,-7\nb,2,,8\nc,3,6.25,NA\n"))


def test_gzip(read):
    assert_is_the_study(read(gzip.compress(TABLE.encode()), suffix=".csv.gz"))
    with pytest.raises(ValueError, match="not a whole gzip file"):
        read(gzip.compress(TABLE.encode())[:-12], suffix=".csv.gz")


@pytest.mark.parametrize("file", ["table", "sheet"])
@pytest.mark.parametrize(
    ("save", "option", "value"),
    [
        (european, "decimal", ","),
        (lambda text: "a,title,that,has,many,commas\n" + text, "skip_rows", 1),
        (lambda text: text.replace(",", "|"), "sep", "|"),
        (lambda text: ("é" + text).encode("cp1252"), "encoding", "cp1252"),
        (lambda text: text.encode("utf-16-le"), "encoding", "utf-16-le"),
    ],
)
def test_the_option_that_the_message_names_reads_the_file(read, file, save, option, value):
    if file == "table":
        files, options = {"table": save(TABLE)}, {"samples_decimal": ".", "samples_encoding": "utf-8"}
    else:
        files, options, option = {"sheet": save(SHEET)}, {}, f"samples_{option}"
    with pytest.raises(ValueError, match=f"{file}.csv") as raised:
        read(**files)
    assert f"{option}={value!r}" in str(raised.value)
    assert_is_the_study(read(**files, **options, **{option: value}))


def test_one_decimal_option_serves_both_files(read):
    assert_is_the_study(read(european(TABLE), european(SHEET), decimal=","))


def test_points_that_may_separate_thousands_are_not_guessed(read):
    counts = "gene;001;b;c\ng.1;1.234;17;12.000\n"
    with pytest.raises(ValueError, match=r"'1\.234' may mark decimals or thousands"):
        read(counts)
    with pytest.raises(ValueError, match=r"'1\.234'"):
        read(counts, european(SHEET), decimal=",")
    assert read(counts, decimal=".").X[0, 0] == 1.234


def test_semicolons_inside_names_do_not_separate(read):
    assert list(read("protein,001,b,c\nP1;P2;P3;P4;P5,1,2,3\nQ1;Q2;Q3;Q4;Q5,1,2,3\n").var_names.str.len()) == [14, 14]


def test_numbered_genes_are_told_from_numbered_samples(read):
    sheet = "id,batch\n1,a\n2,b\n"
    assert read("x,1,2\n1,0,0\n2,0,0\n3,0,0\n", sheet).shape == (2, 3)
    assert read("x,1,2,3\n1,0,0,0\n2,0,0,0\n", sheet).shape == (2, 3)
    with pytest.raises(ValueError, match="equally well"):
        read("x,1,2\n1,0,0\n2,0,0\n", sheet)


def test_repeated_genes_keep_their_names(read):
    assert list(read("sample,1-Mar,1-Mar\n001,1,2\nb,1,2\nc,1,2\n").var_names) == ["1-Mar", "1-Mar"]


def test_a_row_of_totals_gets_a_warning(read):
    with pytest.warns(UserWarning, match="called 'Total'"):
        read(TABLE + "Total,-1.5,10,9.25\n")


def test_samples_without_values_are_named_and_left_out(read):
    with pytest.warns(UserWarning, match="left out: 'd'"):
        assert_is_the_study(read(sheet=SHEET + "d,03,20\n"))


@pytest.mark.parametrize(
    ("table", "sheet", "message"),
    [
        (TABLE.replace(",c", ",z"), SHEET, "does not list: 'z'. Only the sheet has 'c'"),
        (TABLE.replace("001", "X001"), SHEET, "'X001' and '001' may be one sample"),
        (TABLE, SHEET.replace("001", "1"), "'001' and '1' may be one sample"),
        (TABLE.replace(",c", ",b"), SHEET, "table.csv' repeats the samples 'b'"),
        (TABLE, SHEET + "b,02,3\n", "sheet.csv' repeats the samples 'b'"),
        (TABLE, "id,batch\nx,1\ny,2\n", "No column of .* names the samples"),
        (TABLE, "x,a,b\n1,b,c\n2,c,001\n3,001,b\n", "Columns 'a' and 'b' .* different orders"),
        (TABLE + "g,1,2\n", SHEET, "Line 5 .* has 3 cells"),
        (TABLE + "g,1,2,3,4\n", SHEET, "Line 5 .* has 5 cells"),
        (TABLE + ",1,2,3\n", SHEET, "Line 5 .* no name"),
        (TABLE + '"g,1,2,3\n', SHEET, "Line 5 .* quotation"),
        (TABLE + "\ng,1,#DIV/0!,3\n", SHEET, "Line 6 .* '#DIV/0!' in column 'b'"),
        (TABLE + 'g,1,"1,234.5",3\n', SHEET, "without thousands separators"),
        (TABLE + "g,1,-Inf,3\n", SHEET, "Line 5 .* infinite value in column 'b'"),
        ("gene,001,b,c\ng,1,TRUE,3\n", SHEET, "'TRUE' in column 'b'"),
        (TABLE.replace(",b", ","), SHEET, "Column 3 .* no name"),
        (TABLE, SHEET.replace("age", "batch"), "more than one column named 'batch'"),
        ("", SHEET, "needs a header"),
        ("gene,001,b,c\n", SHEET, "needs a header"),
    ],
)
def test_mistakes_are_named(read, table, sheet, message):
    with pytest.raises(ValueError, match=message):
        read(table, sheet)


@pytest.mark.parametrize("options", [{"sep": "::"}, {"decimal": ";"}, {"skip_rows": -1}, {"samples_encoding": "x"}])
def test_bad_options_are_named(read, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        read(**options)


def test_a_damaged_workbook_is_named_as_such(read):
    with pytest.raises(ValueError, match="workbook"):
        read(suffix=".xlsx")
