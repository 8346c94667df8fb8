from __future__ import annotations

from typing import Any

import numpy as np

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_array, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as cause:
    raise ImportError(
        "gradbus.sklearn needs scikit-learn 1.6 or later: pip install -U scikit-learn"
    ) from cause

from .._client import Client
from .._convert import Array
from .._errors import InvalidArgument
from .._flags import Flags
from .._training.train import train


class _Estimator(BaseEstimator):
    def __init__(
        self,
        kind: str = "mlp",
        *,
        cluster: Client | None = None,
        verbose: bool = False,
        **flags: Any,
    ) -> None:
        self.kind, self.cluster, self.verbose, self._flags = kind, cluster, verbose, flags

    def __getattr__(self, name: str) -> Any:
        """scikit-learn expects every parameter to be an attribute."""
        try:
            return self.__dict__["_flags"][name]
        except KeyError:
            raise AttributeError(f"{type(self).__name__!r} has no attribute {name!r}") from None

    def __setattr__(self, name: str, value: Any) -> None:
        own = self.__dict__.get("_flags", {})
        (own if name in own else self.__dict__)[name] = value

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {**super().get_params(deep), **self._flags}

    def set_params(self, **params: Any) -> Any:
        """Takes any keyword of `gradbus.train`. `fit` refuses those that the kind lacks."""
        own = {name: params.pop(name) for name in self._get_param_names() if name in params}
        self._flags = {**self._flags, **params}
        return super().set_params(**own)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.string = True
        return tags

    def _rows(self, X: Any, fitting: bool = False) -> Any:
        """A table keeps its columns' names and types."""
        if not hasattr(X, "columns"):
            X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
        validate_data(self, X, skip_check_array=True, reset=fitting)
        by_position = hasattr(X, "iloc") and not hasattr(self, "feature_names_in_")
        return X.set_axis(range(X.shape[1]), axis=1) if by_position else X

    def _train(self, X: Any, labels: Array, weights: Any, task: str) -> None:
        flags = dict(self._flags)
        if "task" in Flags("train", self.kind):
            flags["task"] = task
        elif task != "classify" or "label" not in Flags("train", self.kind):
            raise InvalidArgument(f"a model of the kind {self.kind} can't {task}")
        # As is usual here, a fit takes one core unless it is told otherwise, and can be repeated.
        if self.cluster is None and not flags.keys() & {"workers", "threads", "merger"}:
            flags["workers"] = 1
        if weights is not None:
            flags["weight"] = check_array(weights, ensure_2d=False, input_name="sample_weight")
        rows = self._rows(X, fitting=True)
        if isinstance(flags.get("valid"), tuple):
            held_out, answers, *rest = flags["valid"]
            flags["valid"] = self._rows(held_out), self._labels(answers), *rest
        self.model_ = train(
            self.kind, rows, labels, cluster=self.cluster, verbose=self.verbose, **flags
        )

    def _labels(self, y: Any) -> Array:
        raise NotImplementedError


def _column(y: Any, dtype: type | None) -> Array:
    if y is None:
        raise InvalidArgument("fit requires y to be passed, but the target y is None")
    return np.asarray(column_or_1d(check_array(y, ensure_2d=False, dtype=dtype), warn=True))


class Classifier(ClassifierMixin, _Estimator):
    """`kind` is "mlp", or for two classes also "logistic" or "fm". The other keywords are those of
    `gradbus.train`. After `fit`, `model_` is the trained model.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.kind == "mlp"
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Classifier:
        y = _column(y, None)
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise InvalidArgument("y has only one class")
        if len(self.classes_) > 2 and self.kind != "mlp":
            raise InvalidArgument(
                f"Only binary classification is supported. y has {len(self.classes_)} classes, "
                f"so use kind='mlp' and not {self.kind!r}"
            )
        self._train(X, self._labels(y), sample_weight, "classify")
        return self

    def _labels(self, y: Any) -> Array:
        """By their numbers, since the trainers take `Yes` and `yes` for one class."""
        y = _column(y, None)
        if not np.isin(y, self.classes_).all():
            raise InvalidArgument("valid= has a class that y lacks")
        return np.asarray(np.searchsorted(self.classes_, y))

    def predict_proba(self, X: Any) -> Array:
        check_is_fitted(self, "model_")
        known = self.model_.predict_proba(self._rows(X))
        probabilities = np.zeros((len(known), len(self.classes_)))
        probabilities[:, self.model_.classes] = known  # a class of weight 0 is not among them
        return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))

    def predict(self, X: Any) -> Array:
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])


class Regressor(RegressorMixin, _Estimator):
    """`kind` is "mlp" or "fm". The other keywords are those of `gradbus.train`. After `fit`,
    `model_` is the trained model.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Regressor:
        self._train(X, self._labels(y), sample_weight, "regress")
        return self

    def _labels(self, y: Any) -> Array:
        return _column(y, float)

    def predict(self, X: Any) -> Array:
        check_is_fitted(self, "model_")
        return self.model_.predict(self._rows(X)).astype(float)
