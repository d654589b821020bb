"""A paragraph for a paper, with the options, versions and citations."""

import platform
from collections.abc import Iterator
from importlib.metadata import version

from anndata import AnnData

from .._correction.correction import Correction
from .._fit.method import method_of
from .._utils.messages import listing
from .._utils.version import __version__
from ..metrics._cells import inferred_columns
from .evidence import Assessment
from .markup import Html, bullets, note, tag

_MAPS = {
    "location-scale": "A scale and a shift were estimated for each feature",
    "shift": "A shift was estimated for each feature",
    "local": "A map of each gene was estimated for each cell state, and blended for each cell by its expression",
    "states": "A move was estimated for each state in each batch, under a Gaussian process prior",
    "counts": "A map from counts to counts was estimated for each gene",
    "affine": "An affine map of the features was estimated",
}
_LIBRARIES = ("anndata", "numpy", "scipy", "pandas", "numba", "scikit-learn", "matplotlib")
_CONDO = (
    "McCarter C. Towards Backwards-Compatible Data with Confounded Domain Adaptation. Transactions on Machine Learning "
    "Research, 2024."
)
_SCORES = (
    "Korsunsky I, et al. Fast, sensitive and accurate integration of single-cell data with Harmony. Nature Methods, "
    "2019. (iLISI)",
    "Luecken MD, et al. Benchmarking atlas-level data integration in single-cell genomics. Nature Methods, 2022. "
    "(The scaling of iLISI and the silhouettes)",
)


def methods(adata: AnnData, correction: Correction, evidence: Assessment | None, noun: str) -> Iterator[Html]:
    yield tag("h2", "Methods")
    yield tag("p", " ".join(_sentences(adata, correction, evidence, noun)))
    yield note(
        "To test for differential expression, use the uncorrected values with the batch in the model. Tests on "
        "corrected values give false discoveries when groups are unevenly spread over batches."
    )
    yield tag("h3", "Options")
    design = {
        "batch_key": correction.batch_key,
        "confounder_keys": ", ".join(correction.confounder_keys),
        "target": correction.target,
        "within": correction.within,
        "remove": ", ".join(correction.remove),
    }
    yield tag("p", "; ".join(f"{k} = {v}" for k, v in (design | correction.options).items() if v not in (None, "")))
    yield from versions()
    yield tag("h3", "References")
    yield bullets([_CONDO, *(_SCORES if evidence else ())])


def versions() -> Iterator[Html]:
    yield tag("h3", "Versions that made this page")
    found = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    yield tag("p", f"condo_sc {__version__}, Python {platform.python_version()}, {found}.")


def _sentences(adata: AnnData, correction: Correction, evidence: Assessment | None, noun: str) -> Iterator[str]:
    options, keys = correction.options, correction.confounder_keys
    targets = list(dict.fromkeys(correction._references.values()))
    yield f"Batch effects were corrected with condo_sc {__version__}, which implements ConDo (McCarter 2024)."
    if correction._map.EMBEDS:
        features = f"{len(correction._map.fitted_genes):,} {'dimensions' if correction._embedding else 'genes'}"
        yield f"The {noun} were projected from {features} onto principal components."
    for key, given in inferred_columns(adata, keys).items():
        start = f"starting from the labels in {given!r}" if given else "without labels"
        yield f"States that the batches share ({key!r}) were inferred {start}."
    n_sources = len(correction.sources)
    moved = f"Batch {listing(correction.sources)} was" if n_sources == 1 else f"{n_sources:,} batches were"
    onto = f"their own reference inside each level of {correction.within!r}" if correction.within else "the reference"
    integrated = "strength" in options
    if integrated:
        yield f"The {n_sources + 1:,} batches of {correction.batch_key!r} were moved onto their common states."
    elif correction._centred:
        yield f"The batches of {correction.batch_key!r} were mapped onto their mean in each {correction.within!r}."
    else:
        yield f"{moved} mapped onto {onto} ({listing(targets)} of {correction.batch_key!r})."
    if kept := correction._notes.kept:
        yield f"The effects of {listing(kept)} were kept, as far as they exceeded the differences between batches."
    given = f"conditional on {listing(keys)}" if keys else "without regard to any confounder"
    learned = f"from {correction.overlap['n_cells'].sum():,} {noun}"
    kind = _MAPS.get("states" if integrated else options["transform_type"], "A map was estimated")
    yield f"{kind}, {learned}, by matching the batches' distributions {given}."
    if options.get("fit_on"):
        yield f"Only chosen {noun} were learned from, and all were corrected."
    if correction.remove:
        yield f"The effects of {listing(correction.remove)} were also removed, from the reference too."
    if options.get("keep_zeros") == "auto":
        yield "In genes that the reference detects more often, a share of the zeros was given values like its own."
    elif options.get("keep_zeros") and not method_of(options).takes_counts:
        yield "Zeros were left at zero."
    if evidence is None:
        return
    scores = (evidence.held_out or evidence.written).overall.dropna()
    names = {"gap": "the gap between the batches' means", "ilisi": "iLISI", "silhouette_label": "the label silhouette"}
    changes = [
        f"{name} from {scores.loc[metric, 'before']:.2f} to {scores.loc[metric, 'after']:.2f}"
        for metric, name in names.items()
        if metric in scores.index
    ]
    how = f"In {evidence.n_folds}-fold cross-validation" if evidence.held_out else "Without cross-validation,"
    if changes:
        yield f"{how} on {len(evidence.cells):,} {noun}, the correction changed {', '.join(changes)}."
    if (damage := evidence.damage) is not None:
        yield (
            f"Of {len(damage.clusters)} clusters of the uncorrected {noun}, {len(damage.fused) or 'none'} gained over "
            f"{damage.limit:.0%} of their neighbours from clusters that differed from them by more than the batch "
            "effect, either along with their kind or, by a wider margin, alone or in one batch."
        )
    for one in evidence.separations:
        if not one.too_few:
            yield f"A test that permuted {one.key!r} within batches gave p = {one.p:.3f} for its effect on the values."
