"""The estimators behave as scikit-learn's own."""

import pickle

import numpy as np
import pandas as pd
import pytest

import gradbus

pytestmark = pytest.mark.heavy
random = np.random.default_rng(2)
X = random.normal(size=(400, 3))
QUICK = {"weight_decay": 0, "epochs": 10}


def test_a_parallel_search_over_a_pipeline_finds_the_network_that_can_learn_xor():
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    y = np.where(X[:, 0] * X[:, 1] > 0, "Yes", "yes")
    pipeline = make_pipeline(StandardScaler(), gradbus.sklearn.Classifier(**QUICK))
    grid = {"classifier__hidden": [(), (32, 32)]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(X, y)
    linear, deep = search.cv_results_["mean_test_score"]
    assert linear < 0.7 < 0.8 < deep
    assert np.mean(pickle.loads(pickle.dumps(search)).predict(X) == y) > 0.85


def test_weighted_logistic_regression_agrees_with_scikit_learns():
    from sklearn.base import clone
    from sklearn.linear_model import LogisticRegression

    y = X[:, 0] + random.logistic(size=len(X)) > 0
    weights = np.where(y, 4, 1)
    frame = pd.DataFrame(X, columns=["a", "label", "weight"])
    with gradbus.local(1, workers=1) as ps:
        ours = gradbus.sklearn.Classifier("logistic", cluster=ps, l2=1, epochs=30, lr=0.3)
        ours = clone(ours).fit(frame, y, sample_weight=weights)
    expected = LogisticRegression().fit(X, y, weights).predict_proba(X)
    assert np.abs(ours.predict_proba(frame) - expected).mean() < 0.03
    with pytest.raises(ValueError, match="feature names should match"):
        ours.predict(frame[["a"]])


@pytest.mark.parametrize("kind", ["mlp", "fm"])
def test_whole_numbers_are_regressed_on_categories_and_a_fit_repeats(kind):
    frame = pd.DataFrame({"x": X[:, 0], "town": random.choice(["a", "b"], len(X))})
    y = 3 * (frame.town == "a") + frame.x.round().astype(int)
    flags = QUICK if kind == "mlp" else {"epochs": 10, "l2": 0.1, "factor_l2": 0.1}
    first, second = (gradbus.sklearn.Regressor(kind, **flags).fit(frame, y) for _ in range(2))
    assert first.score(frame, y) > 0.9
    assert np.array_equal(first.predict(frame), second.predict(frame))
