"""From the engine's results to the values of output records."""

from typing import Any

import orjson

from driftknn.core.events import Predicted, Scored
from driftknn.wire.messages import VERSION

_BY_ROW = ("ids", "predictions", "confidence", "labels", "probabilities", "neighbours")


def encode_result(stream: str, result: Predicted | Scored, max_bytes: int) -> list[bytes]:
    """One value or, if that would pass `max_bytes`, several that share out the rows."""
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
        shares = result.confidence  # NumPy costs more than it saves on a single row
        document["confidence"] = [round(shares.item(), 3)] if len(shares) == 1 else shares.round(3)
        document["model"] = result.model
        document["drift"] = result.drift.describe()
        if result.explanation:
            document.update(result.explanation)
    else:
        document["labels"] = result.labels
        _count(document, result.rows, result.correct)
        document["total"] = {"rows": result.total_rows, "correct": result.total_correct}
        document["quality"] = result.quality.describe()
        document["label_delay"] = result.delay_batches
        document["leaks_future"] = result.leaks_future
    value = _dump(document)
    return [value] if len(value) <= max_bytes else _split(document, 0, len(result.predictions), max_bytes)


def _dump(document: dict[str, Any]) -> bytes:
    """A copy, since orjson's own bytes can take 40 times their length in memory, and wait for a commit."""
    return memoryview(orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)).tobytes()


def _count(document: dict[str, Any], rows: int, correct: int) -> None:
    document["rows"], document["correct"], document["accuracy"] = (
        rows,
        correct,
        correct / rows if rows else None,
    )


def _split(whole: dict[str, Any], start: int, stop: int, max_bytes: int) -> list[bytes]:
    part = {name: value[start:stop] if name in _BY_ROW else value for name, value in whole.items()}
    part["part"] = {"first_row": start, "total_rows": len(whole["predictions"])}
    if labels := part.get("labels"):
        correct = sum(label == guess for label, guess in zip(labels, part["predictions"], strict=True))
        _count(part, len(labels) - labels.count(None), correct)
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
