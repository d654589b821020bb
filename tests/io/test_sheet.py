import numpy as np
import pytest


def sheet(*cells):
    return "id,batch,x\n" + "".join(f"{name},1,{cell}\n" for name, cell in zip(["001", "b", "c"], cells, strict=True))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [(["3", "-1", "0"], [3, -1, 0]), (["0.5", "NA", "1e2"], [0.5, np.nan, 100]), (["", "", ""], [np.nan] * 3)],
)
def test_numbers_become_numeric(read, cells, expected):
    np.testing.assert_array_equal(read(sheet=sheet(*cells)).obs["x"].to_numpy(), np.array(expected), strict=True)


@pytest.mark.parametrize(
    "cells", [["01", "1", "10"], ["None", "null", "drug"], ["TRUE", "FALSE", "TRUE"], ["12345678901234567", "1", "2"]]
)
def test_labels_stay_as_typed(read, cells):
    column = read(sheet=sheet(*cells)).obs["x"]
    assert column.dtype == "category"
    assert list(column) == cells


def test_numbers_can_be_declared_labels(read):
    column = read(sheet=sheet("1.1", "1.10", ""), categorical="x").obs["x"]
    assert list(column.cat.categories) == ["1.1", "1.10"]
    assert list(column.isna()) == [False, False, True]


@pytest.mark.parametrize(
    "cells",
    [["31", "unknown", "50"], ["31", ">89", "50"], ["31", "?", "?"], ["3", '"1,5"', '"2,5"'], ["1", "inf", "2"]],
)
def test_numbers_never_turn_into_labels_unasked(read, cells):
    with pytest.raises(ValueError, match=r"Line 3 .* column 'x'.*categorical='x'"):
        read(sheet=sheet(*cells))
    for options in ({"categorical": ["x"]}, {"used_columns": ["batch"]}):
        assert list(read(sheet=sheet(*cells), **options).obs["x"]) == [cell.strip('"') for cell in cells]


@pytest.mark.parametrize("option", ["categorical", "used_columns"])
def test_an_unknown_column_lists_the_real_ones(read, option):
    with pytest.raises(KeyError, match=r"no column 'run'.* 'batch', 'age'"):
        read(**{option: "run"})


@pytest.mark.parametrize("option", ["categorical", "used_columns"])
def test_a_column_may_be_asked_for_in_other_capitals(read, option):
    assert list(read(**{option: "Batch"}).obs["Batch"]) == ["01", "01", "02"]


LANES = "lane,id,batch\n1,001,x\n2,001,x\n1,b,y\n1,c,y\n2,c,y\n"


def test_rows_for_lanes_are_merged(read):
    assert read(sheet=LANES, used_columns="batch").obs.to_dict("list") == {"batch": ["x", "y", "y"]}
    with pytest.warns(UserWarning, match="'001', 'c', in rows that differ in 'lane'"):
        assert list(read(sheet=LANES).obs) == ["batch"]


@pytest.mark.parametrize("other", ["z", ""])
def test_lanes_must_agree_in_what_is_used(read, other):
    with pytest.raises(ValueError, match="repeats the samples 'b', in rows that differ in 'batch'"):
        read(sheet=f"{LANES}2,b,{other}\n", categorical="batch")


@pytest.mark.parametrize("twin", ["Cancer.", "Cancer.0"])
def test_labels_that_differ_only_in_spelling_get_a_warning(read, twin):
    with pytest.warns(UserWarning, match=f"'Cancer', '{twin}'"):
        read(sheet=sheet("Cancer", "Normal", twin))
