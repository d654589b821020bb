"""How much memory this process may still take."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For each version of cgroups, the files of the limit and of the use, and the prefix of the totals in memory.stat.
_VERSION_1 = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
_VERSION_2 = "memory.max", "memory.current", ""


def require_memory(n_bytes: float, what: str, advice: str) -> None:
    """Refuse an allocation that would not fit."""
    free, limit = min(_allowances())
    if n_bytes > free:
        raise MemoryError(
            f"{what} would take {n_bytes / 1e9:,.1f} GB, and {max(free, 0) / 1e9:,.1f} GB is free{limit}. {advice}"
        )


def free_memory() -> int:
    return min(_allowances())[0]


def _allowances() -> Iterator[tuple[int, str]]:
    """The bytes left under each limit, and its name."""
    yield psutil.virtual_memory().available, ""
    for free in _left_in_cgroups():
        yield free, " within the memory limit of this job or container"
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            yield limit - process.memory_info().vms, " within the limit on address space (ulimit -v)"


def _left_in_cgroups() -> Iterator[int]:
    """SLURM and Docker limit a group that this process is in, or any group above it."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        (limit, use, total), group = _VERSION_1 if controllers else _VERSION_2, Path(name.lstrip("/"))
        for folder in (_CGROUPS / controllers / level for level in (group, *group.parents)):
            # A container sees only its own levels, and a level without a limit has no file or says "max".
            with suppress(OSError, ValueError):
                left = int((folder / limit).read_text()) - int((folder / use).read_text())
                counts = dict(row.split() for row in (folder / "memory.stat").read_text().splitlines())
                # Cached files count as used, but give way. Reading a large file fills the whole limit with them.
                yield left + sum(int(counts.get(f"{total}{age}_file", 0)) for age in ("active", "inactive"))
