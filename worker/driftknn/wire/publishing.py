"""From the engine's results to the values of output records."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

import msgspec
import orjson

from driftknn.core.events import NewLabels, Predicted, Scored
from driftknn.core.types import Name
from driftknn.wire.messages import VERSION

_BY_ROW: tuple[str, ...] = ("ids", "row_numbers", "predictions", "confidence", "labels", "previous_labels")
_BY_ROW += ("probability", "probabilities", "neighbours")
_encode_answer = msgspec.json.Encoder().encode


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


class _Answer(msgspec.Struct, gc=False):
    """Its fields are written in this order. It costs a fraction of a dict to build."""

    version: int
    stream: str
    id: Name
    prediction: Name | None
    confidence: float | None
    labelled_rows: int
    probability: float | msgspec.UnsetType | None


def encode_answers(
    stream: str, ids: Sequence[Name], result: Predicted | None, has_positive: bool
) -> list[bytes]:
    """A record value for each event of a source's batch. An event that `result` lacks has no prediction."""
    no_probability = None if has_positive else msgspec.UNSET
    answers: Iterable[_Answer] = ()
    if result is not None:
        probabilities = repeat(no_probability) if result.probability is None else result.probability.tolist()
        found = result.ids or (), result.predictions, result.confidence.round(3).tolist()
        answers = map(
            _Answer, repeat(VERSION), repeat(stream), *found, repeat(result.labelled_rows), probabilities
        )
    if result is None or len(result.predictions) < len(ids):
        by_id = {answer.id: answer for answer in answers}
        answers = (
            by_id.get(each) or _Answer(VERSION, stream, each, None, None, 0, no_probability) for each in ids
        )
    return list(map(_encode_answer, answers))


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
    # Only an explanation or the names of many classes can make one row this large, and the row matters more.
    part.pop("neighbours", None)
    part.pop("probabilities", None)
    for figures in part.get("quality", {}).values():
        figures |= {"precision": [], "support": []}
    return [_dump(part)]
