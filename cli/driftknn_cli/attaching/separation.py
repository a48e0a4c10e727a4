"""Tells the labels from the events, on a topic that has both."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from driftknn.core.errors import InputError
from driftknn.core.rows import listed
from driftknn.service.sources.config import KEY
from driftknn_cli.attaching import roles
from driftknn_cli.attaching.profile import Field, is_nearly_all, is_very_rare
from driftknn_cli.attaching.samples import Sample

Kind = str | int
Groups = dict[Kind | None, set[int]]
"""The positions of the records that have each value of a field. Those that lack it are under None."""

_MOST_KINDS = 20
_KIND_WORDS = {"kind", "type", "event", "action", "op"}


@dataclass(frozen=True)
class When:
    path: str
    kinds: list[Kind]


@dataclass(frozen=True)
class Separation:
    events: Sample
    labels: Sample
    labels_are_events: bool = False
    events_when: When | None = None
    labels_when: When | None = None
    label_id: str | None = None
    """The path of an id field that only labels have, if that is what marks them."""


def class_field(sample: Sample) -> Field:
    """A field named as a label, or else the likeliest of those that only follow-up records have."""
    if named := roles.named_class(sample):
        return named
    classes = roles.possible_classes(sample)
    flags = [field for field in roles.usual_fields(sample) if field.is_flag and field not in classes]
    later = []
    for field in classes + flags:
        positions = _having(sample, field.path)
        labels, events = sample.only(positions), sample.without(positions)
        is_smaller = len(_features(labels) - {field.path}) < len(_features(events))
        if is_smaller and len(labels) < 1.5 * len(events) and _are_follow_ups(labels, events):
            later.append(field)
    if guess := roles.guessed_class(later, are_common=True):
        return guess
    candidates = [field.path for field in later or classes]
    raise InputError(
        f"name the field of {sample.topic} that holds the class with --label, or the class that every label "
        "means with --value" + f". The class could be in {listed(candidates, 30)}" * bool(candidates)
    )


def by_field(sample: Sample, label: str) -> Separation:
    """The labels are the records that have the field `label`."""
    positions = _having(sample, label)
    if is_nearly_all(len(positions), len(sample)):
        # The class may be the record's kind, as when "cancel" and "renew" follow "signup".
        groups = _groups(sample, label)
        if kinds := _follow_ups(sample, groups, quoting=True):
            return _by_kind(sample, When(label, kinds), groups)
    elif separation := _apart(sample, positions, label):
        return separation
    return Separation(sample, sample.only(positions), labels_are_events=True)


def by_presence(sample: Sample, value: str) -> Separation:
    """Every label means the class `value`, so only its kind or an id field of its own can mark it."""
    fields = dict(_kind_fields(sample))
    everywhere = {path: groups for path, groups in fields.items() if _is_everywhere(sample, path)}
    # A field that only some records have is a mark if it has one value, as "cancelled": true has.
    marks = {path: groups for path, groups in fields.items() if path not in everywhere and len(groups) == 2}
    separation = (
        _by_follow_ups(sample, everywhere, value, quoting=True)
        or _by_own_id(sample)
        or _by_follow_ups(sample, marks, value, quoting=True)
        or _by_follow_ups(sample, everywhere, value, quoting=False)
    )
    if separation is None:
        raise InputError(
            f"no field of {sample.topic} tells its labels from its events, so with --value every event would "
            'be its own label. The labels need a field such as "kind": "cancel", or a topic of their own'
        )
    return separation


def _apart(sample: Sample, positions: set[int], marker: str) -> Separation | None:
    """Separates the labels at the positions, which have the field `marker`, unless they are events too."""
    labels, events = sample.only(positions), sample.without(positions)
    if not _are_follow_ups(labels, events):
        return None
    for path, groups in _kind_fields(sample):
        kinds = [
            k for k, group in groups.items() if k is not None and len(group & positions) > len(group) / 2
        ]
        selected = {position for kind in kinds for position in groups[kind]}
        misplaced = len(selected ^ positions)
        events_have_it = len(groups.get(None, ())) < len(events) / 2
        covers = is_nearly_all(len(selected & positions), len(positions))
        if path != marker and events_have_it and covers and is_very_rare(misplaced, len(sample)):
            return _by_kind(sample, When(path, kinds), groups)
    return Separation(events, labels)


def _by_own_id(sample: Sample) -> Separation | None:
    for field in sample.fields.values():
        if field.may_be_id and field.path != KEY and len(field.values) < len(sample) / 2:
            positions = _having(sample, field.path)
            events = sample.without(positions)
            if any(len(field.names & ids.names) > len(field.names) / 20 for ids in roles.unique_ids(events)):
                return Separation(events, sample.only(positions), label_id=field.path)
    return None


def _by_follow_ups(sample: Sample, fields: dict[str, Groups], value: str, quoting: bool) -> Separation | None:
    for path, groups in fields.items():
        kinds = _follow_ups(sample, groups, quoting)
        if len(kinds) > 1:
            exact = [kind for kind in kinds if str(kind).lower() == value.lower()]
            alike = [kind for kind in kinds if value.lower().startswith(str(kind).lower())]
            if len(exact or alike) != 1:
                raise InputError(
                    f"the labels of {sample.topic} could be the records whose {path!r} is any of "
                    f"{listed(kinds, _MOST_KINDS)}: give one of these as --value, or that field as --label"
                )
            kinds = exact or alike
        if kinds:
            return _by_kind(sample, When(path, kinds), groups)
    return None


def _by_kind(sample: Sample, when: When, groups: Groups) -> Separation:
    """The events get a `when` as well if the topic has a third kind of record."""
    labels = {position for kind in when.kinds for position in groups[kind]}
    rest = {kind: sample.only(group) for kind, group in groups.items() if kind not in when.kinds}
    main = _main(rest)
    others = [
        kind for kind, records in rest.items() if records is not main and _are_follow_ups(records, main)
    ]
    passed_over = {position for kind in others for position in groups[kind]}
    kinds = [kind for kind in rest if kind not in others and kind is not None]
    if is_very_rare(len(passed_over), len(sample)) or main is rest.get(None):
        return Separation(sample.without(labels), sample.only(labels), labels_when=when)
    events = sample.only({position for kind in kinds for position in groups[kind]})
    return Separation(events, sample.only(labels), events_when=When(when.path, kinds), labels_when=when)


def _kind_fields(sample: Sample) -> Iterator[tuple[str, Groups]]:
    """The fields with few values, the likeliest to name a record's kind first."""

    def rank(field: Field) -> tuple[bool, bool, int]:
        return not _is_everywhere(sample, field.path), not field.named(_KIND_WORDS), len(field.names)

    for field in sorted(sample.fields.values(), key=rank):
        if field.path != KEY and len(groups := _groups(sample, field.path)) > 1:
            yield field.path, groups


def _groups(sample: Sample, path: str) -> Groups:
    """Empty if the field has too many values to name a record's kind."""
    groups = defaultdict[Kind | None, set[int]](set)
    for position, value in enumerate(sample.column(path)):
        groups[value if isinstance(value, str | int) else None].add(position)
    return dict(groups) if len(groups) <= _MOST_KINDS else {}


def _follow_ups(sample: Sample, groups: Groups, quoting: bool) -> list[Kind]:
    """The kinds of record that are about an event. With `quoting`, they must quote a sampled event's id."""
    if len(groups) < 2:
        return []
    parts = {kind: sample.only(group) for kind, group in groups.items()}
    main = _main(parts)
    kinds = []
    for kind, records in parts.items():
        if kind is not None and records is not main and _are_follow_ups(records, main):
            has_id = any(f.may_be_id and f.is_unique for f in records.fields.values())
            if _quoting_share(records, main) > 0 if quoting else has_id:
                kinds.append(kind)
    # One record of a kind of its own is a stray.
    return [kind for kind in kinds if len(groups[kind]) > 1]


def _main(parts: dict[Kind | None, Sample]) -> Sample:
    """The kind of record that is taken for events: the one with the most data, unless those are updates."""
    most = max(parts.values(), key=lambda records: (len(records) * len(_features(records)), len(records)))
    return next((each for each in parts.values() if each is not most and _are_updates(most, each)), most)


def _are_updates(records: Sample, events: Sample) -> bool:
    """Whether the records repeat earlier ones of `events` and add at most one field, as in a change log."""
    names, known = ({path.rpartition(".")[2] for path in _features(each)} for each in (records, events))
    if len(names - known) > 1 or not names & known:
        return False
    for field in roles.unique_ids(events):
        first = dict(zip(map(str, events.column(field.path)), events.positions, strict=True))
        pairs = zip(map(str, records.column(field.path)), records.positions, strict=True)
        later = [first[name] < position for name, position in pairs if name in first]
        if len(later) > len(records) / 2 and is_nearly_all(sum(later), len(later)):
            return True
    return False


def _are_follow_ups(records: Sample, events: Sample) -> bool:
    """Whether the records are not events: they lack the events' features, or quote their ids."""
    features = _features(events)
    lacking = features - _common(records)
    if lacking and len(lacking) >= len(features) / 2:
        return True
    return _quoting_share(records, events) > (0.1 if lacking else 0.5)


def _quoting_share(records: Sample, events: Sample) -> float:
    """The share of the records that have the id of one of the events."""
    ids = roles.unique_ids(events)
    shares = (
        len(field.names & own.names) / len(records)
        for own in ids
        for field in records.fields.values()
        if field.may_be_id or field.path == own.path
    )
    return max(shares, default=0.0)


def _is_everywhere(sample: Sample, path: str) -> bool:
    return is_nearly_all(len(sample.fields[path].values), len(sample))


def _having(sample: Sample, path: str) -> set[int]:
    return {position for position, value in enumerate(sample.column(path)) if value is not None}


def _common(sample: Sample) -> set[str]:
    return {path for path, field in sample.fields.items() if len(field.values) > len(sample) / 2}


def _features(sample: Sample) -> set[str]:
    return {path for path in _common(sample) - {KEY} if not sample.fields[path].why_left_out(len(sample))}
