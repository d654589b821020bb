"""The options that say how a file is written."""

from dataclasses import dataclass

from .._utils.messages import option


@dataclass(frozen=True)
class Format:
    """What the user said about a file. `prefix` begins the names of the options that say it."""

    sep: str | None
    decimal: str | None
    skip_rows: int
    encoding: str
    worksheet: str | None
    prefix: str = ""

    def option(self, name: str, value: str | int) -> str:
        return option(self.prefix + name, value)
