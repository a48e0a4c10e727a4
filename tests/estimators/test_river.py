"""The River estimator."""

import datetime

import numpy as np
import pandas as pd
import pytest
from river import checks, datasets, evaluate, metrics, preprocessing

from driftknn import StreamClassifier
from driftknn.core.settings import LABEL_OPTIONS, ModelSettings
from driftknn.river import DriftKNNClassifier


@pytest.mark.filterwarnings("ignore:The option .* has no effect")
def test_rivers_checks():
    model = DriftKNNClassifier()
    assert not model._unit_test_skips()
    checks.check_estimator(model)


def test_it_has_the_models_options_and_defaults():
    assert DriftKNNClassifier()._get_params() == ModelSettings().model_dump(
        exclude={"explain", *LABEL_OPTIONS}
    )


@pytest.mark.parametrize(
    "options", [{"window": 50}, {"normalization": "previous"}, {"positive": True}], ids=str
)
def test_progressive_validation_gives_the_stream_classifiers_accuracy(options):
    rows, stream, right = list(datasets.Phishing().take(300)), StreamClassifier(**options), []
    for x, y in rows:
        row = [[x[name] for name in sorted(x)]]
        right.append(stream.predict(row)[0] == y)
        stream.learn(row, [y])
    accuracy = evaluate.progressive_val_score(rows, DriftKNNClassifier(**options), metrics.Accuracy())
    assert accuracy.get() == pytest.approx(np.mean(right[1:]))


def test_auto_in_a_pipeline_with_late_labels():
    model = preprocessing.StandardScaler() | DriftKNNClassifier(auto=True)
    assert (
        evaluate.progressive_val_score(datasets.Phishing().take(400), model, metrics.ROCAUC(), delay=9).get()
        > 0.85
    )


@pytest.mark.parametrize("options", [{"k": 1}, {"auto": True}, {"k": 1, "normalization": "first"}], ids=str)
def test_a_new_feature_is_used_and_the_earlier_rows_stay(options):
    model = DriftKNNClassifier(**options)
    for row in range(120):
        model.learn_one({"size": 100 + row % 2}, "large")
    for row in range(60):
        colour = ("red", "blue")[row % 2]
        model.learn_one({"size": 1, 7: colour}, colour)
    asked = [{"size": 101}, {"size": 1, 7: "red"}, {7: "blue", "size": 1, "unknown": 5}]
    assert list(map(model.predict_one, asked)) == ["large", "red", "blue"]


def test_before_any_label():
    model, frame = DriftKNNClassifier(), pd.DataFrame({"a": [1, 2]}, index=[7, 8])
    model.learn_one({}, "a")
    assert (model.predict_one({"a": 1}), model.predict_proba_one({"a": 1})) == (None, {})
    assert model.predict_many(frame).to_dict() == {7: None, 8: None}
    assert model.predict_proba_many(frame).shape == (2, 0)


def test_a_mistake_is_named_and_a_data_frame_is_checked_as_a_row_is():
    model = DriftKNNClassifier(k=1)
    model.learn_many(pd.DataFrame({"b": ["x", "y"], "a": [1, 1]}), pd.Series([True, False]))
    with pytest.raises(ValueError, match="column 'at' holds neither numbers nor text"):
        model.learn_one({"a": 1, "at": datetime.date(2024, 1, 1)}, True)
    with pytest.raises(ValueError, match="column 'b' has held text and now holds numbers"):
        model.predict_many(pd.DataFrame({"b": [1]}))
    assert model.predict_many(pd.DataFrame({"b": ["y", "x"]}, index=[5, 3])).to_dict() == {5: False, 3: True}
