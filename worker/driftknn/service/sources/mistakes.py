"""What a topic's latest records show to be wrong in a source's settings, before any record is lost to it."""

import difflib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from confluent_kafka import Message

from driftknn.core.rows import listed
from driftknn.service.sources import fields
from driftknn.service.sources.chunk import Chunk, is_present
from driftknn.service.sources.config import KEY, SourceSettings, TopicSettings
from driftknn.service.sources.decoders import Decoder
from driftknn.service.sources.extraction import Records
from driftknn.service.sources.projection import Projection

ENOUGH_TO_JUDGE, _REFUSED_FOR_EACH_USABLE = 20, 50
"""So many records that are nearly all unusable, or that all lack a field, point to a mistake in the file."""
_FEW_IDS = 10
_RECENT_SECONDS = 10 * 365 * 86_400


def sign_of_a_mistake(records: Records, source: SourceSettings, now: float) -> str | None:
    refused, usable = (
        int(is_present(records.refusals).sum()),
        int((records.is_event | records.is_label).sum()),
    )
    if refused >= ENOUGH_TO_JUDGE and usable <= refused // _REFUSED_FOR_EACH_USABLE:
        count = f"only {usable}" if usable else "none"
        return f"{count} of the latest {records.size} records can be used: {_commonest_refusal(records)}"
    if sign := _unusable_feature(records, source) or _repeated_ids(records):
        return sign
    by_presence = source.labels and source.labels.value is not None
    if by_presence and records.is_event.sum() >= ENOUGH_TO_JUDGE and records.is_label[records.is_event].all():
        return "each of the latest events would be its own label; pick the labels out with labels.when"
    for settings, key, chosen in (
        (source, "time_format", records.is_event),
        (source.labels, "labels.time_format", records.is_label & ~records.is_event),
    ):
        if settings and (unit := _likelier_unit(settings, records.times[chosen].tolist(), now)):
            return f'the times would be in 1970; they look like {key} = "{unit}"'
    return None


def _unusable_feature(records: Records, source: SourceSettings) -> str | None:
    """A feature that costs every event which has it, so that only those which lack it can be used."""
    numeric = [path for path in source.features if path not in source.categorical]
    has_value = np.hstack([~np.isnan(records.numbers), is_present(records.categories)])[records.is_event]
    details = Counter(str(refusal.rejection) for refusal in records.refusals if refusal is not None)
    for path, column in zip([*numeric, *source.categorical], has_value.T, strict=True):
        for detail, count in details.items():
            if count >= ENOUGH_TO_JUDGE and detail.startswith(f"{path!r} is ") and not column.any():
                return f"no event that has {path!r} can be used: {detail}"
    return None


def _repeated_ids(records: Records) -> str | None:
    for key, kind, ids in (
        ("id", "events", records.ids[records.is_event]),
        ("labels.id", "labels", records.label_ids[records.is_label]),
    ):
        if len(distinct := dict.fromkeys(ids.tolist())) <= _FEW_IDS and len(ids) >= 10 * _FEW_IDS:
            return f"{key} does not tell the latest {len(ids):,} {kind} apart: it is only {listed(distinct)}"
    return None


def _commonest_refusal(records: Records) -> str:
    details = Counter(str(refusal.rejection) for refusal in records.refusals if refusal is not None)
    return details.most_common(1)[0][0]


def _likelier_unit(settings: TopicSettings, times: list[float], now: float) -> str | None:
    """A larger unit than the settings', in which the times would be recent."""
    if settings.time_format not in fields.PER_SECOND or len(times) < ENOUGH_TO_JUDGE:
        return None
    own = fields.PER_SECOND[settings.time_format]
    number = np.median(times) * own
    larger = {unit: per_second for unit, per_second in fields.PER_SECOND.items() if per_second < own}
    return next((unit for unit in larger if abs(now - number / larger[unit]) < _RECENT_SECONDS), None)


class Unmatched(NamedTuple):
    """Why no record passes a `when`."""

    reason: str
    is_misspelt: bool = False
    """Whether the records have nearly that field or value. If not, such records may just be rare."""


def unmatched(
    when: Mapping[str, Sequence[object]], messages: Sequence[Message], decoder: Decoder
) -> Unmatched | None:
    """None if a record passes `when`, or if too few can be read to tell."""
    if not when:
        return None
    chunk = Chunk(messages, *decoder.project(messages, Projection((), list(when))))
    if len(messages) - len(chunk.refusals) < ENOUGH_TO_JUDGE or chunk.matches(when).any():
        return None
    none = f"none of the latest {len(messages):,} records has"
    for path, wanted in when.items():
        seen = Counter(filter(None, chunk.categories(path)))
        if not seen:
            documents = decoder.decode_all(messages[-200:])[0] if path != KEY else []
            paths = {each.casefold(): each for document in documents for each, _ in fields.leaves(document)}
            close = [paths[each] for each in difflib.get_close_matches(path.casefold(), paths, 1, 0.8)]
            if close and close[0] != path:
                return Unmatched(f"{none} the field {path!r}; is it {close[0]!r}?", is_misspelt=True)
            return Unmatched(f"{none} a value at {path!r}")
        if not chunk.matches({path: wanted}).any():
            found = listed([value for value, _ in seen.most_common()])
            is_misspelt = not set(map(_letters, seen)).isdisjoint(map(_letters, wanted))
            return Unmatched(f"{none} {listed(wanted)} at {path!r}, where they have {found}", is_misspelt)
    return Unmatched(f"{none} all of its values at once")


def _letters(value: object) -> str:
    return re.sub(r"[\s_.]|(?<=\w)-", "", str(value)).casefold()
