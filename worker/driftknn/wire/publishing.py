"""From the engine's results to the values of output records."""

from collections.abc import Sequence
from itertools import repeat, zip_longest
from typing import Any

import orjson

from driftknn.core.events import NewLabels, Predicted, Scored
from driftknn.core.types import Name
from driftknn.wire.messages import VERSION

_BY_ROW: tuple[str, ...] = ("ids", "row_numbers", "predictions", "confidence", "labels", "previous_labels")
_BY_ROW += ("probability", "probabilities", "neighbours")


def encode_result(stream: str, result: Predicted | Scored, max_bytes: int) -> list[bytes]:
    """One record value. If that would exceed `max_bytes`, the rows are split among several values."""
    document: dict[str, Any] = {
        "type": "predictions" if isinstance(result, Predicted) else "score",
        "version": VERSION,
        "stream": stream,
        "batch": result.batch,
    }
    if result.ids is not None:
        document["ids"] = result.ids
    document["predictions"] = result.predictions
    if isinstance(result, Predicted):
        shares = result.confidence  # Python rounds a single value faster than NumPy does
        document["confidence"] = [round(shares.item(), 3)] if len(shares) == 1 else shares.round(3)
        if result.probability is not None:
            document["probability"] = result.probability
        document["expected_accuracy"] = result.expected_accuracy
        document["labelled_rows"] = result.labelled_rows
        document["model"] = result.model
        document["drift"] = result.drift.describe()
        if result.explanation:
            document.update(result.explanation)
    else:
        document["labels"] = result.labels
        if result.row_numbers is not None:
            document["row_numbers"] = result.row_numbers
        if result.previous_labels is not None:
            document |= {"correction": True, "previous_labels": result.previous_labels}
        if result.defaulted:
            document["defaulted"] = result.defaulted
        document |= _counts(result.rows, result.correct)
        document["total"] = {"rows": result.total_rows, "correct": result.total_correct}
        document["quality"] = result.quality.describe()
        document["labelled"] = {"share": result.labelled_share, "classes": result.labelled_classes}
        document["label_delay"] = result.delay_batches
        document["leaks_future"] = result.leaks_future
    value = _dump(document)
    return [value] if len(value) <= max_bytes else _split(document, 0, len(result.predictions), max_bytes)


def encode_answers(
    stream: str, ids: Sequence[Name], result: Predicted | None, has_positive: bool
) -> list[bytes]:
    """A record value for each event of a source's batch. An event that `result` lacks has no prediction."""
    answers: list[tuple[Name | None, float | None, int]] = [(None, None, 0)] * len(ids)
    if result is not None:
        found = zip(result.predictions, result.confidence.round(3).tolist(), repeat(result.labelled_rows))
        if len(result.predictions) == len(ids):
            answers = list(found)
        else:
            answers = list(map(dict(zip(result.ids or (), found, strict=True)).get, ids, answers))
    documents = [
        {
            "version": VERSION,
            "stream": stream,
            "id": row_id,
            "prediction": label,
            "confidence": share,
            "labelled_rows": rows,
        }
        for row_id, (label, share, rows) in zip(ids, answers, strict=True)
    ]
    if has_positive:
        given = () if result is None or result.probability is None else result.probability.tolist()
        if result is not None and len(given) < len(ids):
            given = list(map(dict(zip(result.ids or (), given, strict=False)).get, ids))
        for document, probability in zip_longest(documents, given):
            document["probability"] = probability
    # One call is much faster than one for each. No string can hold the separator, whose quotes are unescaped.
    return orjson.dumps(documents)[1:-1].replace(b'},{"version"', b'}\n{"version"').split(b"\n")


def encode_labels(stream: str, labels: NewLabels, max_bytes: int) -> list[bytes]:
    """Labels as an input message. If that would exceed `max_bytes`, labels by id are split among several."""
    fields = {"batch": labels.batch, "ids": labels.ids, "labels": labels.labels}
    given = {name: value for name, value in fields.items() if value is not None}
    value = _dump({"type": "labels", "version": VERSION, "stream": stream, **given})
    if len(value) <= max_bytes or labels.ids is None or len(labels.ids) == 1:
        return [value]
    halves = slice(len(labels.ids) // 2), slice(len(labels.ids) // 2, None)
    parts = (NewLabels(labels.labels[half], labels.batch, labels.ids[half]) for half in halves)
    return [value for part in parts for value in encode_labels(stream, part, max_bytes)]


def _dump(document: dict[str, Any]) -> bytes:
    """Copies orjson's buffer, which can be 40 times the value's size and would be held until the commit."""
    return memoryview(orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)).tobytes()


def _counts(rows: int, correct: int) -> dict[str, float | None]:
    return {"rows": rows, "correct": correct, "accuracy": correct / rows if rows else None}


def _split(whole: dict[str, Any], start: int, stop: int, max_bytes: int) -> list[bytes]:
    part = {name: value[start:stop] if name in _BY_ROW else value for name, value in whole.items()}
    part["part"] = {"first_row": start, "total_rows": len(whole["predictions"])}
    if labels := part.get("labels"):
        correct = sum(label == given for label, given in zip(labels, part["predictions"], strict=True))
        part |= _counts(len(labels) - labels.count(None), correct)
    value = _dump(part)
    if len(value) <= max_bytes:
        return [value]
    if stop - start > 1:
        middle = (start + stop) // 2
        return _split(whole, start, middle, max_bytes) + _split(whole, middle, stop, max_bytes)
    # Only an explanation can make a single row this large, and the prediction matters more.
    part.pop("neighbours", None)
    part.pop("probabilities", None)
    return [_dump(part)]
