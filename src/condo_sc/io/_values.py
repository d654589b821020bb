"""The numbers of an expression table."""

from typing import Any

import numpy as np
import pandas as pd

from ._table import Table
from ._text import NO_VALUE, to_numbers

# Before 3.1, which deprecates the option, pandas' default parser can miss a float's last digit.
_PANDAS = tuple(map(int, pd.__version__.split(".")[:2]))
_EVERY_DIGIT: dict[str, Any] = {"float_precision": "round_trip"} if _PANDAS < (3, 1) else {}


def read_values(table: Table, columns: list[int], rows: slice) -> np.ndarray:
    table.check_points(table.cells(columns))
    frame = table.parse(columns, rows, na_values=NO_VALUE, decimal=table.decimal, **_EVERY_DIGIT)
    # Columns that pandas left as text hold either padded numbers or the cell to complain about.
    if unread := [column for column, dtype in frame.dtypes.items() if dtype.kind not in "iuf"]:
        for column, cells in table.text(unread, rows).items():
            frame[column] = to_numbers(cells, table.decimal)
            wrong = frame[column].isna() & ~cells.isin(NO_VALUE)
            if wrong.any():
                row = wrong.idxmax()
                raise ValueError(
                    f"{table.where(row)} has {cells[row]!r} in column {table.header[column]!r}, not a number. "
                    + table.number_advice(cells[row])
                )
    values = frame.to_numpy(np.float64, copy=True)
    if np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0]
        raise ValueError(
            f"{table.where(frame.index[row])} has an infinite value in column {table.header[columns[column]]!r}. "
            "Write NA there or, if it is the logarithm of zero, take log(x + 1) instead."
        )
    return values
