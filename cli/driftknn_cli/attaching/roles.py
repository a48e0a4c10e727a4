"""Chooses the fields that hold an event's id, its time, a label's class and the id that a label quotes."""

from driftknn.core.errors import InputError
from driftknn.core.rows import listed
from driftknn.service.sources.config import KEY
from driftknn_cli.attaching.profile import Field, is_very_rare
from driftknn_cli.attaching.samples import Sample

_LABEL_WORDS = {"label", "class", "target", "outcome", "result", "verdict", "truth", "decision", "actual"}
_STATUS_WORDS = {"status", "state", "grade", "rating", "category", "type"}
_EVENT_TIME_WORDS = {"created", "event", "occurred", "timestamp", "time", "ts", "datetime"}
_MOST_CLASSES = 50


def usual_fields(sample: Sample) -> list[Field]:
    return [field for field in sample.fields.values() if not is_very_rare(len(field.values), len(sample))]


def unique_ids(events: Sample) -> list[Field]:
    """The fields that could identify an event."""
    unique = [field for field in usual_fields(events) if field.is_unique and not field.time_format]
    return [field for field in unique if field.may_be_id or field.counts_up]


def event_id(events: Sample, labels: Sample | None) -> Field:
    """A field that differs in every event: best one that the labels quote, or else one named as an id."""
    others = [field for field in usual_fields(labels) if field.may_be_id] if labels else []

    def rank(field: Field) -> tuple[bool, bool, bool, int, int]:
        quoted = any(len(field.names & other.names) > len(other.names) / 20 for other in others)
        # In tenths, so that a record which lacks the field does not decide.
        presence = round(10 * len(field.values) / len(events))
        return quoted, field.is_named_as_id, field.path != KEY, presence, -field.path.count(".")

    candidates = unique_ids(events)
    # A key that only repeats a field gives way to it.
    in_fields = [field.names for field in candidates if field.path != KEY]
    candidates = [field for field in candidates if field.path != KEY or field.names not in in_fields]
    most = max((len(field.values) for field in candidates), default=0)
    if most < len(events) / 3:
        # An event may come twice, the second time with its label.
        named = [field for field in usual_fields(events) if field.is_named_as_id]
        candidates, most = [field for field in named if len(field.names) > 0.45 * len(field.values)], 0
    if not candidates:
        raise InputError(
            f"no field of {events.topic} differs in every event, so none can be its id; name one with --id. "
            f"The fields are {listed(events.fields, 30)}"
        )
    return max((field for field in candidates if len(field.values) >= most / 2), key=rank)


def times(sample: Sample) -> list[Field]:
    return [field for field in usual_fields(sample) if field.time_format]


def time(sample: Sample) -> Field | None:
    """A time that nearly every record has. One with few values is a date, or says something else."""
    found = [f for f in times(sample) if len(f.values) >= 0.9 * len(sample) and f.distinct > len(sample) / 20]
    found = [field for field in found if not field.named({"birth", "dob"})]
    if len(found) > 1:
        found = [field for field in found if field.named(_EVENT_TIME_WORDS)]
    return min(found, key=lambda field: field.path.count("."), default=None)


def is_named_as_class(field: Field) -> bool:
    few = 0 < len(field.names) <= _MOST_CLASSES
    return few and field.named(_LABEL_WORDS) and not field.is_named_as_id and not field.time_format


def named_class(labels: Sample) -> Field | None:
    named = filter(is_named_as_class, usual_fields(labels))
    return max(named, key=lambda field: len(field.names) > 1, default=None)


def possible_classes(labels: Sample) -> list[Field]:
    """The fields with few values. A constant that one record in hundreds departs from is not among them."""

    def has_few_values(field: Field) -> bool:
        if not 1 < len(field.names) <= min(_MOST_CLASSES, max(len(field.values) / 2, 2)):
            return False
        departures = field.counts.total() - max(field.counts.values())
        return departures > 1 or not is_very_rare(departures, len(field.values))

    few = filter(has_few_values, usual_fields(labels))
    return [field for field in few if not field.is_reference and not field.time_format and field.path != KEY]


def guessed_class(candidates: list[Field], are_common: bool) -> Field | None:
    """The only flag, or the only field with few values, unless it gives a reason.

    If many of the events have a record, a record's mere presence is unlikely to be the class; its status is.
    """
    classes = [field for field in candidates if not field.named({"reason", "code", "currency"})]
    flags = [field for field in classes if field.is_flag]
    statuses = [field for field in classes if are_common and field.named(_STATUS_WORDS)]
    return next((found[0] for found in (flags, statuses, classes) if len(found) == 1), None)


def label_id(labels: Sample, event_id: Field, label: Field | None) -> Field:
    """The field that quotes the events' ids. If the samples share none, one that looks like them will do."""

    def shapes(field: Field) -> set[str]:
        return {name.rstrip("0123456789abcdef-")[:3] for name in field.names}

    def rank(field: Field) -> tuple[int, bool, bool, bool, bool]:
        shared, alike = len(field.names & event_id.names), bool(shapes(field) & shapes(event_id))
        of_event = any(word in event_id.words for word in field.words[:-1])
        return shared, alike, of_event, len(field.words) > 1, field.path != KEY

    def may_quote(field: Field) -> bool:
        shared = len(field.names & event_id.names)
        return field.may_be_id or field.path == event_id.path or shared > len(field.names) / 2 > 10

    named = [f for f in usual_fields(labels) if f is not label and f.names and not f.time_format]
    if not (candidates := list(filter(may_quote, named))):
        raise InputError(
            f"no field of {labels.topic} quotes the events' ids; it has {listed(labels.fields, 30)}"
        )
    return max(candidates, key=rank)
