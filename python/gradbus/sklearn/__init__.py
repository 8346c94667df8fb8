"""Estimators for scikit-learn, which call `gradbus.train`."""

from ._estimators import Classifier, Regressor

__all__ = ["Classifier", "Regressor"]
