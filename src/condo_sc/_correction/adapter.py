"""The method as a scikit-learn transformer, for plain arrays and tables."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._design.labels import Labels, tidy
from .._fit.engine import estimate, estimate_across
from .._fit.options import Options
from .._fit.request import Request
from .._maps.base import NAMES, Map
from .._matrix import wrap
from .._matrix.operation import Assignment
from .._utils.messages import listing
from .correction import coefficient
from .sides import Features, match_features, stack_confounders


class ConDoAdapter(TransformerMixin, BaseEstimator):
    """Map a source domain onto a target domain, comparing samples with like confounders.

    The parameters are those of :func:`condo_sc.pp.correct`. Confounders are needed only to fit. To put a fitted adapter
    in front of an existing model in a pipeline, wrap it in :class:`sklearn.frozen.FrozenEstimator`.

    Attributes
    ----------
    scale_ : numpy.ndarray
        For a location-scale map: a sample ``x`` becomes ``scale_ * x + shift_``.
    matrix_ : numpy.ndarray
        For an affine map, target features by source features: a sample ``x`` becomes ``matrix_ @ x + shift_``.
    shift_ : numpy.ndarray
        One for each feature of the target.
    options_ : dict
        The parameters, with every automatic choice filled in.
    overlap_ : pandas.DataFrame
        The samples and weight of each side at each level of the confounders.
    n_features_in_ : int
        Number of features of the source.
    feature_names_in_ : numpy.ndarray
        Their names, if the source was a DataFrame whose columns are strings.

    Examples
    --------
    >>> import numpy as np
    >>> import condo_sc as cs
    >>> rng = np.random.default_rng(0)
    >>> z_source, z_target = rng.uniform(4, 8, 100), rng.uniform(0, 8, 200)
    >>> x_source, x_target = 2 * rng.normal(4 * z_source)[:, None] + 5, rng.normal(4 * z_target)[:, None]
    >>> adapter = cs.ConDoAdapter().fit(x_source, x_target, z_source, z_target)
    >>> adapter.scale_.round(1)
    array([0.5])
    """

    def __init__(
        self,
        *,
        transform_type: str = "location-scale",
        divergence: str = "reverse-kl",
        model: str = "auto",
        prior: str = "product",
        covariance: str = "auto",
        kernel: Callable[..., Any] | None = None,
        shrink: bool = True,
        keep_zeros: bool | None = None,
        nonnegative: bool | None = None,
        n_jobs: int | None = None,
        rng: int | np.random.Generator | None = 0,
    ) -> None:
        self.transform_type = transform_type
        self.divergence = divergence
        self.model = model
        self.prior = prior
        self.covariance = covariance
        self.kernel = kernel
        self.shrink = shrink
        self.keep_zeros = keep_zeros
        self.nonnegative = nonnegative
        self.n_jobs = n_jobs
        self.rng = rng

    def fit(self, X_source: Any, X_target: Any = None, Z_source: Any = None, Z_target: Any = None) -> Self:
        """Learn the map.

        Parameters
        ----------
        X_source, X_target
            Samples by features: arrays, sparse matrices or DataFrames. The columns of two DataFrames are matched by
            name. Different numbers of features need ``transform_type="affine", divergence="mmd"``.
        Z_source, Z_target
            Each sample's confounders, in the order of the rows: one column or several, of numbers (continuous) or of
            strings, booleans and categoricals (categories). Leave both out for the map that is blind to them.
        """
        options = Options(**self.get_params(deep=False))
        if X_target is None or (np.ndim(X_source), np.ndim(X_target)) == (2, 1):
            raise ValueError(
                "fit needs X_target, a matrix of the target's samples by features. In a Pipeline, fit the adapter "
                "first and wrap it in sklearn.frozen.FrozenEstimator."
            )
        inputs, outputs = match_features(X_source, X_target)
        source, target = inputs.read(X_source, "X_source"), outputs.read(X_target, "X_target")
        sizes = source.shape[0], target.shape[0]
        if not min(*source.shape, *target.shape):
            raise ValueError(
                f"Both sides need samples and features, but the shapes are {source.shape}, {target.shape}."
            )
        batches = Labels("the two sides", ("source", "target"), np.repeat([0, 1], sizes))
        confounders = stack_confounders(Z_source, Z_target, sizes)
        if self.kernel is None:
            confounders = confounders.assign(**{str(name): tidy(column) for name, column in confounders.items()})
        request = Request(batches, confounders, "source", "target")
        if inputs.count != outputs.count:
            fitted = estimate_across(wrap(source, self.n_jobs), wrap(target, self.n_jobs), request, options)
        else:
            sparse = sp.issparse(source) or sp.issparse(target)
            both = sp.vstack([sp.csr_array(source), sp.csr_array(target)]) if sparse else np.vstack([source, target])
            fitted = estimate(wrap(both, self.n_jobs), request, options)
        self._inputs, self._outputs, self._map = inputs, outputs, fitted.map
        self.n_features_in_ = inputs.count
        self.options_ = dict(vars(fitted.options))
        self.overlap_ = fitted.overlap
        return self

    def transform(self, X: Any) -> Any:
        """Map samples of the source onto the target. A DataFrame keeps its index, and gets the target's columns."""
        check_is_fitted(self)
        return self._apply(self._map, X, self._inputs, self._outputs)

    def fit_transform(self, X_source: Any, X_target: Any = None, Z_source: Any = None, Z_target: Any = None) -> Any:
        """Learn the map, and return the mapped source."""
        return self.fit(X_source, X_target, Z_source, Z_target).transform(X_source)

    _fit_transform = fit_transform

    def inverse_transform(self, X: Any) -> Any:
        """Map samples of the target onto the source. What was floored at zero, or lifted from it, is not recovered."""
        check_is_fitted(self)
        return self._apply(self._map.inverse(), X, self._outputs, self._inputs)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The target's feature names, or else `input_features`, or ``x0``, ``x1`` and so on."""
        check_is_fitted(self)
        if input_features is not None and len(input_features) != self.n_features_in_:
            raise ValueError(f"input_features must name {self.n_features_in_} features, not {listing(input_features)}.")
        if self._outputs.names is not None:
            return np.array([str(name) for name in self._outputs.names], dtype=object)
        if input_features is not None and self._outputs.count == self.n_features_in_:
            return np.asarray(input_features, dtype=object)
        return np.array([f"x{i}" for i in range(self._outputs.count)], dtype=object)

    @property
    def scale_(self) -> np.ndarray:
        return self._coefficient("scale")

    @property
    def matrix_(self) -> np.ndarray:
        return self._coefficient("matrix")[:, np.argsort(self._inputs.order)]

    @property
    def shift_(self) -> np.ndarray:
        return self._coefficient("shift")

    @property
    def feature_names_in_(self) -> np.ndarray:
        check_is_fitted(self)
        names = self._inputs.names
        if names is None or not all(isinstance(name, str) for name in names):
            raise AttributeError("The source's features had no names.")
        return names.to_numpy(object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = not Options(**self.get_params(deep=False)).method.mixes_features
        return tags

    def _coefficient(self, name: str) -> np.ndarray:
        check_is_fitted(self)
        return coefficient(self._map, name, "This adapter", "_")[0]

    def _apply(self, mapping: Map, X: Any, inputs: Features, outputs: Features) -> Any:
        values = inputs.read(X, "X")
        rows = np.arange(values.shape[0], dtype=np.uint64)  # These stand for the names that an array lacks.
        result = wrap(values, self.n_jobs).transform(mapping, Assignment(np.zeros(len(rows), int), {NAMES: rows}))
        result = outputs.restore(result)
        if not isinstance(X, pd.DataFrame):
            return result
        unnamed = X.columns if inputs.count == outputs.count else None
        return pd.DataFrame(result, X.index, unnamed if outputs.names is None else outputs.names)


# scikit-learn wraps this method for set_output and renames its first argument. `transform` already does that job.
ConDoAdapter.fit_transform = ConDoAdapter._fit_transform  # type: ignore[method-assign]
