import matplotlib.pyplot as plt
import numpy as np
import pytest
from cell_types import make_cells
from embeddings import laid_on

import condo_sc as cs


def test_fused_clusters_come_first_and_each_dot_is_in_its_row():
    adata = make_cells([[120, 60, 60, 0], [60, 120, 0, 60]])
    adata.obsm["X_any"] = laid_on(adata, "t2", "t3")
    result = cs.metrics.damage(adata, "batch", after="obsm.X_any")
    figure, given = plt.subplots(1, 2)
    left, right = cs.pl.damage(result, ax=given)
    figure.canvas.draw()
    plt.close(figure)
    order = [int(label.get_text().split()[-1]) for label in left.get_yticklabels()]
    assert order[: len(result.fused)] == list(result.fused.index)
    np.testing.assert_allclose(right.collections[-1].get_offsets()[:, 0], result.clusters["foreign_after"][order])
    assert [text.get_text() for text in right.texts] == [f"with {one}" for one in result.fused["fused_with"]]
    dots = {(f"b{x:.0f}", order[int(y)]) for one in left.collections for x, y in one.get_offsets()}
    assert dots == set(zip(result.moves["batch"], result.moves["cluster"], strict=True))
    areas = np.concatenate([one.get_sizes() for one in left.collections])
    keys = {one.get_label(): one.get_markersize() ** 2 for one in figure.legends[0].legend_handles}
    assert keys[f"{result.moves['n_sampled'].max()} sampled cells"] == pytest.approx(areas.max())
    smaller = [area for label, area in keys.items() if label.isdigit()]
    assert 0 < smaller[0] < smaller[1] < areas.max()
    with pytest.raises(TypeError, match=r"cs\.metrics\.damage"):
        cs.pl.damage(adata)
