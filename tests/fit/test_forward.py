import numpy as np
from scipy.optimize import minimize
from variants import pair, sides

import condo_sc as cs


def test_location_scale_minimises_equation_16():
    rng, level = np.random.default_rng(0), np.arange(30_000) % 3
    source, target = rng.normal(np.array([0, 2, 7])[level], 2), rng.normal(np.array([1, 4, 5])[level], 1)
    groups = [(source[level == k], target[level == k]) for k in range(3)]

    def loss(point):
        a, b = point
        ratios = [(y.var() + (a * x.mean() + b - y.mean()) ** 2) / (a**2 * x.var()) for x, y in groups]
        return 2 * np.log(abs(a)) + np.mean(ratios)

    adapter = cs.ConDoAdapter(divergence="forward-kl", shrink=False)
    adapter.fit(source[:, None], target[:, None], *[level.astype(str)] * 2)
    np.testing.assert_allclose(np.r_[adapter.scale_, adapter.shift_], minimize(loss, [1, 0]).x, atol=0.01)


def test_forward_is_the_inverse_of_reverse_with_the_sides_swapped():
    source, target, z_source, z_target = sides(pair(mixing=0.3))
    forward = cs.ConDoAdapter(transform_type="affine", divergence="forward-kl").fit(source, target, z_source, z_target)
    reverse = cs.ConDoAdapter(transform_type="affine").fit(target, source, z_target, z_source)
    np.testing.assert_allclose(forward.transform(source), reverse.inverse_transform(source), atol=1e-6)
