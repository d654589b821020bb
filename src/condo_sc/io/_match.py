"""Finding the sheet's sample names among a table's labels, which may add a folder, a prefix or a suffix to them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, combinations
from typing import NamedTuple

# A name begins and ends where a run of digits or of letters does: S1 is in S1Aligned.bam, and not in S10.
_TOKEN = re.compile(r"\d+|[^\W\d_]+|.", re.S)
_PARTS_ALIKE = (("prefix", "suffix"),), (("prefix",), ("suffix",)), ((),)


class Hit(NamedTuple):
    position: int
    prefix: str
    sample: str
    suffix: str


class Family(NamedTuple):
    """Labels that name each sample once, in the same way."""

    samples: dict[int, str]
    """The sample at each position."""
    pattern: str
    """What the labels share, with ``*`` for the rest."""


def split_pattern(pattern: str) -> tuple[str, str]:
    if not isinstance(pattern, str) or pattern.count("*") != 1:
        raise ValueError(f"The sample pattern {pattern!r} needs one * for the sample's name, as in 'LFQ intensity *'.")
    prefix, suffix = pattern.split("*")
    return prefix, suffix


def fits(label: str, pattern: str) -> bool:
    prefix, suffix = split_pattern(pattern.casefold())
    return len(label) >= len(pattern) and label.casefold().startswith(prefix) and label.casefold().endswith(suffix)


def families(labels: list[str], names: Iterable[str], inside: bool) -> list[Family]:
    """Every family that has all the samples that are found at all. Only with `inside` may a label add to a name."""
    exact = set(names) - {""}
    folded = {fold(name): name for name in exact}
    hits = list(_hits(labels, exact, folded if len(folded) == len(exact) else {}, inside))
    plain = {hit.position: hit.sample for hit in hits if not (hit.prefix or hit.suffix)}
    wanted = set(plain.values()) or {hit.sample for hit in hits}
    found = [Family(plain, "*")] if plain else []
    for ways in _PARTS_ALIKE:
        groups = defaultdict(list)
        for hit in hits:
            for parts in ways if hit.position not in plain and hit.sample in wanted else ():
                groups["*".join(getattr(hit, part) * (part in parts) for part in ("prefix", "suffix"))].append(hit)
        for pattern, group in groups.items():
            samples = {hit.position: hit.sample for hit in group}
            whole = len(group) == len(samples) == len(set(samples.values())) == len(wanted)
            if whole and all(samples != family.samples for family in found):
                found.append(Family(samples, pattern))
        if found:
            break
    return found


def fold(name: str) -> str:
    """Without capitals, and with accents in one form: macOS stores them apart from their letters in file names."""
    return unicodedata.normalize("NFC", name).casefold()


def _hits(labels: list[str], exact: set[str], folded: dict[str, str], inside: bool) -> Iterator[Hit]:
    def lookup(text: str) -> str | None:
        return text if text in exact else folded.get(fold(text))

    for position, label in enumerate(labels):
        if sample := lookup(label):
            yield Hit(position, "", sample, "")
        elif inside:
            cuts = accumulate(map(len, _TOKEN.findall(label)), initial=0)
            spans = {(a, b): sample for a, b in combinations(cuts, 2) if (sample := lookup(label[a:b]))}
            for (a, b), sample in spans.items():
                # WT_1 is not meant where the sheet also has KO_WT_1.
                if sum(c <= a and b <= d for c, d in spans) == 1:
                    yield Hit(position, label[:a], sample, label[b:])


def near_miss(labels: list[str], names: list[str]) -> str:
    """Point out a name that R or a spreadsheet may have rewritten in one of the files."""

    def core(name: str) -> str:
        return re.sub(r"^x?0*(?=\d)|[\W_]", "", name.casefold())

    cores = {core(name): name for name in names if name}
    for label in labels:
        if core(label) in cores:
            return (
                f"{label!r} and {cores[core(label)]!r} may be one sample, as R and spreadsheets rewrite such names. "
                "Spell the names alike in both files."
            )
    return ""
