"""Writes the config file for a source, from samples of its topics."""

from collections import Counter
from dataclasses import dataclass

from driftknn.core.errors import InputError
from driftknn.core.rows import listed
from driftknn.service.sources.config import KEY
from driftknn_cli.attaching import roles, separation
from driftknn_cli.attaching.profile import Field, is_nearly_all
from driftknn_cli.attaching.samples import Sample
from driftknn_cli.attaching.separation import Separation, When
from driftknn_cli.config_file import comment, setting, table


@dataclass(frozen=True)
class Choices:
    """What the user has chosen. The rest is worked out."""

    name: str
    id: str | None
    label: str | None
    value: str | None


@dataclass(frozen=True)
class Proposal:
    lines: list[str]
    """The file's [sources] and [streams] tables."""
    warnings: list[str]


def propose(events: Sample, labels: Sample | None, choices: Choices) -> Proposal:
    if labels is None:
        lines = _event_lines(events, _event_id(events, None, choices), {}, None, choices.name)
        hint = comment("Nothing is learned without labels: name their topic with --labels.")
        return Proposal([*lines, "", hint], [])
    if not labels.documents:
        raise InputError(f"{labels.topic} has no records yet, so there is nothing to learn its fields from")
    if labels.topic == events.topic:
        return _for_one_topic(events, choices)
    return _for_two_topics(events, labels, choices)


def _for_two_topics(events: Sample, labels: Sample, choices: Choices) -> Proposal:
    event_id = _event_id(events, labels, choices)
    label = labels.field(choices.label, "--label") if choices.label else None
    candidates = roles.possible_classes(labels)
    if label is None and choices.value is None:
        quoted = max((len(field.names & event_id.names) for field in labels.fields.values()), default=0)
        are_common = quoted > len(event_id.names) / 5
        label = roles.named_class(labels) or roles.guessed_class(candidates, are_common)
        if label is None and are_common and len(candidates) > 1:
            raise InputError(
                f"the class of {labels.topic} could be in {listed([f.path for f in candidates], 30)}. Name "
                "its field with --label, or with --value the class that every record means"
            )
    label_id = roles.label_id(labels, event_id, label)
    others = [field.path for field in candidates if field is not label]
    lines = _event_lines(events, event_id, {}, None, choices.name)
    lines += _label_lines(labels, label_id, event_id, None, choices.name)
    lines += _time_lines(labels, "a label") if roles.time(events) else []
    lines += _class_lines(label, choices.value or labels.topic, others)
    lines += _guess_lines(label, label_id, event_id) if label and not choices.label else []
    lines += _stream_lines(label, choices.value or labels.topic, choices.name)
    return Proposal(lines, _warnings(label_id, event_id))


def _for_one_topic(sample: Sample, choices: Choices) -> Proposal:
    if choices.value is not None:
        parts, label = separation.by_presence(sample, choices.value), None
    else:
        path = (
            sample.field(choices.label, "--label") if choices.label else separation.class_field(sample)
        ).path
        parts = separation.by_field(sample, path)
        if not parts.labels.documents:
            raise InputError(f"--label: {path!r} is null in every sampled record of {sample.topic}")
        label = parts.labels.fields[path]
    events, labels = parts.events, parts.labels
    event_id = _event_id(events, None if parts.labels_are_events else labels, choices)
    if parts.label_id is not None:
        label_id = labels.fields[parts.label_id]
    elif parts.labels_are_events and event_id.path in labels.fields:
        label_id = labels.fields[event_id.path]
    else:
        label_id = roles.label_id(labels, event_id, label)
    taken = _not_features(parts) | {label_id.path: "the id that a label quotes"}
    taken |= {label.path: "the label"} if label else {}
    lines = _event_lines(events, event_id, taken, parts.events_when, choices.name)
    lines += _label_lines(labels, label_id, event_id, parts.labels_when, choices.name)
    lines += _time_lines(labels, "a label") if roles.time(events) and not parts.labels_are_events else []
    lines += _class_lines(label, choices.value or sample.topic, [])
    lines += _guess_lines(label, label_id, event_id) if label and not choices.label else []
    if not parts.labels_are_events and not parts.labels_when and _repeat_every_feature(parts):
        lines += [comment("Labels have all of the features, so each is also predicted as an event.")]
    lines += _stream_lines(label, choices.value or sample.topic, choices.name)
    unread = _unread_kinds(sample, parts)
    return Proposal([*lines, *map(comment, unread)], [*_warnings(label_id, event_id), *unread])


def _unread_kinds(sample: Sample, parts: Separation) -> list[str]:
    """A warning if some kinds of record would be neither events nor labels."""
    if not (parts.events_when and parts.labels_when):
        return []
    path, read = parts.events_when.path, {*map(str, (*parts.events_when.kinds, *parts.labels_when.kinds))}
    counts = Counter(map(str, sample.fields[path].values))
    if not (unread := [kind for kind, count in counts.most_common() if count > 1 and kind not in read]):
        return []
    return [
        f"records with {listed(unread)} at {path!r} would be passed over. If having one is the class, "
        "run attach with that kind as --value."
    ]


def _not_features(parts: Separation) -> dict[str, str]:
    """Why each field may not be a feature. Without `when`, a label that has a feature is an event too."""
    if parts.labels_when:
        return {parts.labels_when.path: "it tells the labels from the events"}
    if parts.labels_are_events or _repeat_every_feature(parts):
        return {}
    return dict.fromkeys(_shared_features(parts), "labels have it too, so each would count as an event")


def _features(events: Sample) -> list[str]:
    return [path for path, f in events.fields.items() if path != KEY and not f.why_left_out(len(events))]


def _shared_features(parts: Separation) -> list[str]:
    carried = {field.path for field in roles.usual_fields(parts.labels)}
    return [path for path in _features(parts.events) if path in carried]


def _repeat_every_feature(parts: Separation) -> bool:
    return _shared_features(parts) == _features(parts.events)


def _event_id(events: Sample, labels: Sample | None, choices: Choices) -> Field:
    return events.field(choices.id, "--id") if choices.id else roles.event_id(events, labels)


def _event_lines(
    events: Sample, event_id: Field, taken: dict[str, str], when: When | None, name: str
) -> list[str]:
    """`taken` says what the fields that cannot be features are used for."""
    fields, time = events.fields, roles.time(events)
    taken = taken | {event_id.path: "the event's id"} | ({time.path: "the event's time"} if time else {})
    left_out = {
        path: why for path, f in fields.items() if (why := taken.get(path) or f.why_left_out(len(events)))
    }
    features = [path for path in fields if path not in left_out and path != KEY]
    if not features:
        reasons = "; ".join(f"{path!r}: {why}" for path, why in list(left_out.items())[:12])
        raise InputError(f"no field of {events.topic} would make a feature. Left out are {reasons}")
    lines = [table("sources", name), *_topic_lines(events, when), setting("id", event_id.path)]
    lines += [*_time_lines(events, "an event"), setting("features", features)]
    if categorical := [path for path in features if fields[path].is_categorical]:
        codes = [path for path in categorical if fields[path].numbers]
        lines += [comment(f"These hold numbers that look like codes: {listed(codes, 50)}")] * bool(codes)
        lines += [setting("categorical", categorical)]
    lines += [setting("output", f"{name}.predictions")]
    lines += [setting("start", "earliest", 'or "latest", to leave out the events that are there now')]
    return lines + [comment(f"left out {path}: {why}") for path, why in left_out.items() if path != KEY]


def _topic_lines(sample: Sample, when: When | None) -> list[str]:
    remark = f"{len(sample):,} records were sampled"
    remark += f", and {sample.unreadable:,} more could not be read" * bool(sample.unreadable)
    lines = [setting("topic", sample.topic, remark), *(setting(*pair) for pair in sample.reading.items())]
    if "message" in sample.reading:
        lines += [comment("If the topic has other messages too, only a [registry] url tells them apart.")]
    if when is not None:
        quoted_path = setting("", when.path).removeprefix(" = ")
        lines += [f"when = {{ {setting(quoted_path, when.kinds if when.kinds[1:] else when.kinds[0])} }}"]
    return lines


def _time_lines(sample: Sample, record: str) -> list[str]:
    if time := roles.time(sample):
        if time.time_format == "mixed":
            return [setting("time", time.path, "in several formats, so each value is judged on its own")]
        return [setting("time", time.path), setting("time_format", time.time_format)]
    lines = [comment(f"No time is set, so {record}'s time is its record's Kafka timestamp.")]
    if candidates := [field.path for field in roles.times(sample)]:
        lines += [comment(f"To use a field, set time to one of {listed(candidates, 30)}.")]
    return lines


def _label_lines(labels: Sample, label_id: Field, event_id: Field, when: When | None, name: str) -> list[str]:
    remark = f"{_matches(label_id, event_id):,} of {len(labels):,} sampled labels match a sampled event"
    heading = table("sources", name, "labels")
    return ["", heading, *_topic_lines(labels, when), setting("id", label_id.path, remark)]


def _class_lines(label: Field | None, value: str, others: list[str]) -> list[str]:
    """`others` are the paths of the other fields that could hold the class."""
    if label is None:
        line = setting("value", value, "every record means this class")
        hint = f"If the class is in {listed(others)}, run attach again with that as --label."
    else:
        line = setting("label", label.path, f"its classes are {listed(sorted(label.names))}")
        hint = f"The class could also be in {listed(others)}."
    return [line, comment(hint)] if others else [line]


def _guess_lines(label: Field, label_id: Field, event_id: Field) -> list[str]:
    if roles.is_named_as_class(label):
        return []
    lines = [comment(f"Check this: {label.path!r} is a guess, made because it has few values.")]
    labelled, events = len(label_id.names & event_id.names), len(event_id.names)
    if len(label.names) > 1 and labelled and not is_nearly_all(labelled, events):
        lines += [
            comment(f"Only {labelled:,} of {events:,} sampled events have a label."),
            comment(
                "If having one is itself the class, as with a fault report, run attach with --value CLASS."
            ),
        ]
    return lines


def _stream_lines(label: Field | None, value: str, name: str) -> list[str]:
    classes = {value} if label is None else label.names
    if len(classes) > 1:
        return []
    return [
        "",
        table("streams", name),
        comment("Labels come for one class only, so the rest need one."),
        comment("Predictions are null until the first label_timeout has ended, in the events' time."),
        setting("label_timeout", "7d", "check this: the longest that a label takes to come"),
        setting("default_label", "other", "the class of an event that has had no label by then"),
        *(setting("positive", each, "each output gets the probability of this class") for each in classes),
    ]


def _matches(label_id: Field, event_id: Field) -> int:
    return sum(label_id.counts[name] for name in label_id.names & event_id.names)


def _warnings(label_id: Field, event_id: Field) -> list[str]:
    if _matches(label_id, event_id):
        return []
    return [
        f"no sampled label's {label_id.path!r} is a sampled event's {event_id.path!r}. Check the "
        "labels' topic and both ids. If the labels are for older events, try a larger --sample."
    ]
