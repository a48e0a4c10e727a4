"""Chooses a source's id, time, features and labels from samples, and writes them as a config file."""

from collections.abc import Mapping
from dataclasses import dataclass

from driftknn.core.errors import InputError
from driftknn.core.rows import listed
from driftknn.service.sources.config import KEY
from driftknn_cli.attaching.profile import Field
from driftknn_cli.attaching.samples import Sample
from driftknn_cli.config_file import comment, setting, table

Fields = Mapping[str, Field]

_LABEL_WORDS = {"label", "class", "target", "outcome", "result", "verdict", "truth", "decision", "actual"}
_STATUS_WORDS = {"status", "state", "grade", "rating", "category", "type"}
_EVENT_TIME_WORDS = {"created", "event", "occurred", "timestamp", "time", "ts", "datetime"}
_MOST_CLASSES = 50


@dataclass(frozen=True)
class Choices:
    """What the user has chosen. The rest is worked out."""

    name: str
    id: str | None
    label: str | None
    value: str | None


def propose(events: Sample, labels: Sample | None, choices: Choices) -> list[str]:
    """The lines of the file's [sources] and [streams] tables."""
    fields, label_fields = events.fields(), labels.fields() if labels else {}
    same_topic = labels is not None and labels.topic == events.topic
    event_id = _chosen(fields, choices.id, "--id", events) or _event_id(
        fields, {} if same_topic else label_fields, events
    )
    time = _time(fields, len(events.documents))
    taken = {event_id.path: "the event's id"} | ({time.path: "the event's time"} if time else {})
    label_lines: list[str] = []
    if labels is None:
        label_lines += ["", comment("Nothing is learned without labels: name their topic with --labels.")]
    else:
        label_lines, used = _labels(labels, label_fields, event_id, time is not None, same_topic, choices)
        taken = (used if same_topic else {}) | taken
    left_out = {path: why for path, f in fields.items() if (why := taken.get(path) or f.why_left_out())}
    features = [path for path in fields if path not in left_out and path != KEY]
    if not features:
        reasons = "; ".join(f"{path!r} is {why}" for path, why in list(left_out.items())[:12])
        raise InputError(f"no field of {events.topic} would make a feature: {reasons}")
    lines = [
        table("sources", choices.name),
        *_topic(events),
        setting("id", event_id.path),
        *_time_lines(time),
    ]
    lines += [setting("features", features)]
    if categorical := [path for path in features if fields[path].is_categorical]:
        codes = [path for path in categorical if fields[path].numbers]
        lines += [comment(f"These hold numbers that look like codes: {listed(codes, 50)}")] * bool(codes)
        lines += [setting("categorical", categorical)]
    lines += [setting("output", f"{choices.name}.predictions")]
    lines += [setting("start", "earliest", 'or "latest", to leave out the events that are there now')]
    lines += [comment(f"left out {path}: {why}") for path, why in left_out.items() if path != KEY]
    return lines + label_lines


def _topic(sample: Sample) -> list[str]:
    remark = f"{len(sample.documents):,} records were sampled"
    remark += f", and {sample.unreadable:,} more could not be read" * bool(sample.unreadable)
    return [setting("topic", sample.topic, remark), *(setting(*pair) for pair in sample.reading.items())]


def _chosen(fields: Fields, path: str | None, flag: str, sample: Sample) -> Field | None:
    if path is not None and path not in fields:
        raise InputError(f"{flag}: {sample.topic} has no field {path!r}; it has {listed(fields, 30)}")
    return None if path is None else fields[path]


def _event_id(fields: Fields, label_fields: Fields, events: Sample) -> Field:
    """A field that differs in every event: best one that the labels quote, or else one named as an id."""

    def rank(field: Field) -> tuple[bool, bool, bool, int, int]:
        others = filter(_is_id, label_fields.values())
        quoted = any(len(field.names & other.names) > len(other.names) / 20 for other in others)
        return quoted, field.is_named_as_id, field.path != KEY, len(field.values), -field.path.count(".")

    candidates = [field for field in fields.values() if field.is_unique and not field.time_format]
    candidates = [field for field in candidates if _is_id(field) or field.why_left_out() == "a counter"]
    most = max((len(field.values) for field in candidates), default=0)
    if most < len(events.documents) / 3 or not candidates:
        # Labels on the events' own topic repeat their events' ids.
        candidates = [f for f in fields.values() if f.is_named_as_id and len(f.names) > 0.45 * len(f.values)]
        most = 0
    if not candidates:
        raise InputError(
            f"no field of {events.topic} differs in every event, so none can be its id; name one with --id. "
            f"The fields are {listed(fields, 30)}"
        )
    return max((field for field in candidates if len(field.values) >= most / 2), key=rank)


def _is_id(field: Field) -> bool:
    is_word = not field.numbers and not any(" " in name for name in field.names)
    return bool(field.names) and (field.is_named_as_id or field.path == KEY or is_word)


def _time(fields: Fields, records: int) -> Field | None:
    """A time that nearly every record has. One with few values is a date, or says something else."""
    times = [f for f in fields.values() if f.values and f.time_format and len(f.values) >= 0.9 * records]
    times = [field for field in times if field.distinct > records / 20 and not field.named({"birth", "dob"})]
    if len(times) > 1:
        times = [field for field in times if field.named(_EVENT_TIME_WORDS)]
    return min(times, key=lambda field: field.path.count("."), default=None)


def _time_lines(time: Field | None) -> list[str]:
    if time is None:
        return []
    return [setting("time", time.path), setting("time_format", time.time_format)]


def _labels(
    sample: Sample, fields: Fields, event_id: Field, timed: bool, same_topic: bool, choices: Choices
) -> tuple[list[str], dict[str, str]]:
    """The lines for the labels, and the role of each field that they use."""
    if not sample.documents:
        raise InputError(f"{sample.topic} has no records yet, so there is nothing to learn its fields from")
    label = _chosen(fields, choices.label, "--label", sample)
    if label is None and choices.value is None:
        quoted = max(len(field.names & event_id.names) for field in fields.values())
        label = _label(fields, same_topic, quoted > len(event_id.names) / 5)
    if label is None and choices.value is None and same_topic:
        raise InputError(f"name the field of {sample.topic} that holds the class with --label")
    label_id = _label_id(sample, fields, event_id, label, same_topic)
    lines = ["", table("sources", choices.name, "labels"), *_topic(sample), setting("id", label_id.path)]
    used = {label_id.path: "the id that a label quotes"}
    if timed and not same_topic:
        lines += _time_lines(_time(fields, len(sample.documents)))
    if label is not None:
        others = [f.path for f in fields.values() if f is not label and _may_be_class(f) and not same_topic]
        lines += [setting("label", label.path, f"its classes are {listed(sorted(label.names))}")]
        lines += [comment(f"The class could also be in {listed(others)}.")] * bool(others)
        used[label.path] = "the label"
        if len(label.names) > 1:
            return lines, used
    else:
        lines += [setting("value", choices.value or sample.topic, "every record means this class")]
        if others := [f.path for f in fields.values() if _may_be_class(f) and not same_topic]:
            lines += [comment(f"If the class is in {listed(others)}, write label = that in place of value.")]
    lines += [
        "",
        table("streams", choices.name),
        comment("Labels come for one class only, so the rest need one."),
    ]
    lines += [setting("label_timeout", "7d", "check this: the longest that a label takes to come")]
    return [
        *lines,
        setting("default_label", "other", "the class of an event that has had no label by then"),
    ], used


def _may_be_class(field: Field) -> bool:
    few = 1 < len(field.names) <= min(_MOST_CLASSES, max(len(field.values) / 2, 2))
    return few and not field.is_named_as_id and not field.time_format and field.path != KEY


def _label(fields: Fields, same_topic: bool, are_common: bool) -> Field | None:
    """A field named as a label is one. So is the only field with few values, unless it gives a reason.

    If many of the events have a record, a record's mere presence is unlikely to be the class; its status is.
    """
    named = [f for f in fields.values() if f.named(_LABEL_WORDS) and 0 < len(f.names) <= _MOST_CLASSES]
    named = [field for field in named if not field.is_named_as_id and not field.time_format]
    if named or same_topic:
        return max(named, key=lambda field: len(field.names) > 1, default=None)
    classes = [f for f in fields.values() if _may_be_class(f) and not f.named({"reason", "code", "currency"})]
    flags = [field for field in classes if field.names <= {"true", "false", "0", "1"}]
    statuses = [field for field in classes if are_common and field.named(_STATUS_WORDS)]
    return next((found[0] for found in (flags, statuses, classes) if len(found) == 1), None)


def _label_id(
    sample: Sample, fields: Fields, event_id: Field, label: Field | None, same_topic: bool
) -> Field:
    """The field that quotes the events' ids. If the samples share none, one that looks like them will do."""

    def shapes(field: Field) -> set[str]:
        return {name.rstrip("0123456789abcdef-")[:3] for name in field.names}

    def rank(field: Field) -> tuple[int, bool, bool, bool, bool]:
        shared, alike = len(field.names & event_id.names), bool(shapes(field) & shapes(event_id))
        of_event = any(word in event_id.words for word in field.words[:-1])
        return shared, alike, of_event, len(field.words) > 1, field.path != KEY

    candidates = [f for f in fields.values() if f is not label and f.names and not f.time_format]
    candidates = [f for f in candidates if _is_id(f) or len(f.names & event_id.names) > len(f.names) / 2 > 10]
    if same_topic:
        quoting = [f for f in candidates if f.path not in (KEY, event_id.path) and f.names & event_id.names]
        if label is not None and not any(len(f.values) <= len(label.values) for f in quoting):
            return event_id
        candidates = quoting
    if not candidates:
        raise InputError(f"no field of {sample.topic} quotes the events' ids; it has {listed(fields, 30)}")
    return max(candidates, key=rank)
