"""How much memory this process may still take."""

import psutil


def require_memory(n_bytes: float, what: str, advice: str) -> None:
    """Refuse an allocation that would not fit."""
    free = psutil.virtual_memory().available
    if n_bytes > free:
        raise MemoryError(f"{what} would take {n_bytes / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. {advice}")
