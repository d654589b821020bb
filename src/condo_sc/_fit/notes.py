"""What a fit remembers besides its map. All of it is stored, so none of it holds or names a sample."""

from dataclasses import dataclass, field
from typing import Any

from .._design.labels import JOINED


@dataclass(frozen=True)
class Within:
    key: str
    crossed: bool
    """Whether some batch had cells in several levels, so that its part in each was a batch of its own."""
    references: dict[str, str]
    """The batch that each source is mapped onto, or compared with if `centred`."""
    centred: bool = False
    """Whether each level's batches, its reference among them, moved onto their mean."""


@dataclass(frozen=True)
class Notes:
    warnings: list[str] | None = None
    """None if the release that made the fit kept none."""
    confounders: str = ""
    """How they were read."""
    remove: dict[str, bool] = field(default_factory=dict)
    """Each further technical column, and whether it is numeric."""
    within: Within | None = None
    profile: list[dict[str, Any]] = field(default_factory=list)
    """The means of some well detected genes, against which new cells are checked."""
    reference: bool = False
    """Whether the target was a saved reference."""
    kept: list[str] = field(default_factory=list)
    """The conditions whose effects an integration kept."""
    exposes: str = ""
    """If samples could be read back from the map: why, and the way out."""

    def effects(self, batch_key: str) -> list[list[str]]:
        """What the map takes out of cells whose batches are in that column, each as the columns that define it."""
        batch = batch_key.split(JOINED) if batch_key else []
        crossed = [self.within.key] if self.within and self.within.crossed else []
        return [columns for columns in (batch + crossed, *([name] for name in self.remove)) if columns]
