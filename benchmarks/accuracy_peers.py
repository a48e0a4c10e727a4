"""The learners that `auto` is compared with.

Each returns a class and the probability of class 1 for every row that comes once the first labels have.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks import moa
from driftknn.core.rows import TEXT


class Table(NamedTuple):
    """A whole stream, with its categories and its classes numbered from 0."""

    values: np.ndarray
    categorical: list[bool]
    labels: np.ndarray

    @classmethod
    def of(cls, batches):
        values = np.concatenate([rows.values for rows, _ in batches])
        categorical = [kind == TEXT for kind in batches[0].rows.kinds]
        for column in np.flatnonzero(categorical):
            codes = {}
            values[:, column] = [codes.setdefault(value, len(codes)) for value in values[:, column]]
        labels = [label for _, labels in batches for label in labels]
        return cls(values, categorical, np.unique(labels, return_inverse=True)[1])


def refitted(model, table, dataset):
    """A scikit-learn model that is fitted anew on the latest labelled rows, as often as the dataset says."""
    size, lag = dataset.batch_size, dataset.batch_size * (dataset.delay - 1)
    step, window = max(size, dataset.refit_every), dataset.refit_rows
    predictions, probabilities = [], []
    for at in range(lag + size, len(table.labels), step):
        past = slice(max(0, at - lag - window), at - lag)
        shares = model.fit(table.values[past], table.labels[past]).predict_proba(table.values[at : at + step])
        predictions.append(model.classes_[shares[:, : len(model.classes_)].argmax(axis=1)])
        probabilities.append(shares[:, np.flatnonzero(model.classes_ == 1)].sum(axis=1))
    return np.concatenate(predictions), np.concatenate(probabilities)


def forest(table, dataset):
    from sklearn.ensemble import RandomForestClassifier

    return refitted(RandomForestClassifier(50, random_state=0), table, dataset)


def extra_trees(table, dataset):
    from sklearn.ensemble import ExtraTreesClassifier

    return refitted(ExtraTreesClassifier(50, random_state=0), table, dataset)


def lightgbm(table, dataset):
    """Without the penalty, the leaves of a rare class get values so large that the fit can diverge."""
    from lightgbm import LGBMClassifier

    model = LGBMClassifier(num_leaves=15, reg_lambda=1.0, n_jobs=1, random_state=0, verbose=-1)
    return refitted(model, table, dataset)


def sam_knn(table, dataset):
    """It does not scale its columns, so it is given them scaled by the first 1,000 rows' deviations."""
    deviations = np.nan_to_num(table.values[:1000]).std(axis=0)
    scaled = table.values / np.where(deviations > 0, deviations, 1)
    return moa.answers("lazy.SAMkNN", Table(scaled, [False] * len(deviations), table.labels), dataset)


REFITTED = {"forest": forest, "extra-trees": extra_trees, "lightgbm": lightgbm}
PEERS = {
    **REFITTED,
    "srp": partial(moa.answers, "meta.StreamingRandomPatches -s 30"),
    "arf": partial(moa.answers, "meta.AdaptiveRandomForest -s 30"),
    "sam-knn": sam_knn,
}
