"""The states that batches share, and each cell's state."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from .._matrix.threads import run, serial_blas, spans
from .._stats.sample import quota, thin
from .align import align
from .clusters import Cloud, cluster_cells, compact, separations
from .mixture import Mixture, fit_mixture

MATCHED_COMPONENTS = 30
_FEWEST_COMPONENTS = 15
_SAMPLED_CELLS = 2**14
_JOINT_CLUSTERS = 36
_FEWEST_SAMPLED = 300
_SAMPLED_OF_A_LABEL = 30
_CELLS_PER_TASK = 2**15
# Separations, in standard deviations. The halves of one Gaussian are 2.7 apart, and those of an even spread 3.5.
_DISTINCT_STATES = 2.5
_SAME_TYPE = 3.4
_REACH = (3.0, 6.5)
_RIM, _FEW_CELLS = 2.0, 12
_LINKED_SHARE = 0.3


class Matching(NamedTuple):
    state: np.ndarray
    """(cells,) -1 for a cell with no counterpart. The codes of the given labels come first."""
    confidence: np.ndarray
    sample: list[np.ndarray]
    """Some cells of each batch."""
    clusters: list[np.ndarray]
    """Their clusters within the batch."""
    labelled: bool
    """Whether two batches or more were given labels, which may then disagree."""


@serial_blas()
def match_cells(points: np.ndarray, members: list[np.ndarray], label: np.ndarray, n_jobs: int | None) -> Matching:
    """`members` are the cells of each batch, the largest first. `label` has -1 where none is given."""
    # With few cells the later components are the noise of single cells.
    width = int(np.clip(0.6 * np.sqrt(sum(map(len, members))), _FEWEST_COMPONENTS, MATCHED_COMPONENTS))
    points, n_batches, n_labels = points[:, :width], len(members), int(label.max()) + 1
    most = max(quota(members, _SAMPLED_CELLS), _FEWEST_SAMPLED)
    sample = [_sample(cells, label[cells], most) for cells in members]
    aligned = align([points[cells] for cells in sample], [label[cells] for cells in sample], n_jobs)
    batch = np.repeat(np.arange(n_batches), [len(cells) for cells in sample])
    seen, unlabelled = label[np.concatenate(sample)], np.full(len(batch), -1)

    joint = _merge(cluster_cells(aligned.points, unlabelled, 1500, _JOINT_CLUSTERS), batch, n_batches)
    mixture = fit_mixture(aligned.points, batch, n_batches, joint.cluster)
    found = mixture.scores(aligned.points, batch).argmax(axis=1)
    used = np.unique(found)
    mixture = Mixture(mixture.slopes[:, used], mixture.intercepts[:, used])
    joint = Cloud(aligned.points, compact(found), seen)
    states, named = _judge(joint, batch, n_batches, aligned.linked)
    namer = _learn_labels(joint, batch, n_batches, named[batch, joint.cluster]) if n_labels else None

    state, confidence = np.full(len(points), -1), np.zeros(len(points))

    def classify(one: int) -> None:
        for part in (members[one][span] for span in spans(len(members[one]), _CELLS_PER_TASK)):
            moved = aligned.moves[one](points[part] @ aligned.metric)
            shares = softmax(mixture.scores(moved, one), axis=1)
            best = shares.argmax(axis=1)
            own, sure = states[one, best], _pooled(shares, states[one], best)
            own = np.where(own >= 0, own + n_labels, -1)
            if namer is not None:
                votes, covered = softmax(namer[0].scores(moved, one), axis=1), named[one, best]
                choice = (votes @ (namer[1][:, None] == namer[1])).argmax(axis=1)
                own = np.where(covered, namer[1][choice], own)
                sure = np.where(covered, _pooled(votes, namer[1], choice) * (shares @ named[one]), sure)
            state[part], confidence[part] = own, np.minimum(sure, 1) * (own >= 0)

    run(classify, range(n_batches), n_jobs, "Matching")
    state[label >= 0], confidence[label >= 0] = label[label >= 0], 1
    return Matching(
        state, confidence, sample, [cloud.cluster for cloud in aligned.clouds], len(np.unique(batch[seen >= 0])) > 1
    )


def _sample(cells: np.ndarray, label: np.ndarray, most: int) -> np.ndarray:
    """Cells at even steps, and some of every label."""
    parts = [thin(np.flatnonzero(label == one), _SAMPLED_OF_A_LABEL) for one in np.unique(label[label >= 0])]
    return cells[np.unique(np.concatenate([thin(np.arange(len(cells)), most), *parts]))]


def _merge(joint: Cloud, batch: np.ndarray, n_batches: int) -> Cloud:
    """Join clusters of one type, the closest first. Near ones stay apart only if the batches hold them unequally."""
    while True:
        apart, n = separations(joint), len(joint.sizes)
        counts = np.bincount(joint.cluster * n_batches + batch, minlength=n * n_batches).reshape(n, 1, n_batches)
        both, size = counts + counts.swapaxes(0, 1), joint.sizes[:, None] + joint.sizes
        share, dof = joint.sizes[:, None] / size, np.count_nonzero(both, axis=2) - 1
        chi2 = ((counts - share[..., None] * both) ** 2 / np.maximum(both, 1)).sum(axis=2) / (share * (1 - share))
        # Beyond chance, and by an amount that matters however many cells there are.
        unequal = chi2 - dof > 3 * np.sqrt(2 * dof) + 0.02 * size
        apart[apart > np.where(unequal, _DISTINCT_STATES, _SAME_TYPE)] = np.inf
        own, other = np.arange(n), apart.argmin(axis=1)
        if not (joins := (other[other] == own) & np.isfinite(apart[own, other])).any():
            return joint
        joint = Cloud(joint.points, compact(np.where(joins, np.minimum(own, other), own)[joint.cluster]), joint.label)


def _judge(joint: Cloud, batch: np.ndarray, n_batches: int, linked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two (batches, clusters) tables: the state of such cells or -1, and whether labelled cells are their like."""
    shape, group = (n_batches, len(joint.sizes)), batch * len(joint.sizes) + joint.cluster

    def count(cells: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(group, cells, shape[0] * shape[1]).reshape(shape)

    sizes, labelled, apart = count(), count(joint.label >= 0), separations(joint)
    # A few cells on the rim of a type make a cluster that looks farther from it than a large one would.
    apart -= _RIM * (joint.sizes < _FEW_CELLS)[:, None]
    shared = count(linked) > _LINKED_SHARE * sizes
    shared &= shared.sum(axis=0) > 1
    # A batch with few cells of a type is not in all of its clusters.
    home = _adopt(shared.any(axis=0), np.arange(shape[1]), apart)
    shared = shared[:, home]
    # One stray label does not name a cluster: it takes a tenth of the share that its batch has elsewhere.
    labelled = labelled > 0.1 * sizes * (labelled.sum(axis=1) / sizes.sum(axis=1))[:, None]
    across = (labelled & shared).any(axis=0)
    nearby = _adopt(across, joint.cluster_labels, apart)
    named = across[nearby] & (shared | shared[:, nearby])
    for one in np.flatnonzero(labelled.any(axis=1)):
        named[one] |= labelled[one, _adopt(labelled[one], joint.cluster_labels, apart)]
    return np.where(shared, home, -1), named


def _adopt(chosen: np.ndarray, kind: np.ndarray, apart: np.ndarray) -> np.ndarray:
    """(clusters,) for each that is not chosen, a chosen one that is about twice as near as that one's next `kind`."""
    home, taken = np.arange(len(chosen)), chosen.copy()
    reach = np.clip(0.55 * np.where(chosen & (kind != kind[:, None]), apart, np.inf).min(axis=1), *_REACH)
    for _ in range(3):
        distances = np.where(taken, apart, np.inf)
        closest = home[distances.argmin(axis=1)]
        near = ~taken & (distances.min(axis=1) < reach[closest])
        home[near], taken = closest[near], taken | near
    return home


def _learn_labels(joint: Cloud, batch: np.ndarray, n_batches: int, named: np.ndarray) -> tuple[Mixture, np.ndarray]:
    """A mixture with a few Gaussians for each label, and their labels. The other `named` cells help to place them."""
    given, start = joint.label >= 0, np.full(len(batch), -1)
    known = cluster_cells(joint.points[given], joint.label[given])
    start[given] = known.cluster
    allowed, cells = ~given[:, None] | (joint.label[:, None] == known.cluster_labels), given | named
    return fit_mixture(joint.points[cells], batch[cells], n_batches, start[cells], allowed[cells]), known.cluster_labels


def _pooled(shares: np.ndarray, owner: np.ndarray, best: np.ndarray) -> np.ndarray:
    """(cells,) the summed shares of the Gaussians that have the same owner as each cell's `best`."""
    return (shares * (owner == owner[best, None])).sum(axis=1)
