import pytest

import condo_sc as cs

TABLE = "gene,001,b,c\nNA,1.5,2,3\n1-Mar,4,NA,6.25\n007,-7,8,\n"
SHEET = "id,batch,age\nc,02,50\n001,01,31.5\nb,01,\n"


@pytest.fixture
def read(tmp_path):
    """Read a table and a sheet given as text or bytes."""

    def read(table=TABLE, sheet=SHEET, suffix=".csv", **options):
        paths = tmp_path / f"table{suffix}", tmp_path / "sheet.csv"
        for path, content in zip(paths, (table, sheet), strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return cs.io.read_table(*paths, **options)

    return read
