"""Where a partition's input resumes, and whether any of it was lost. No Kafka calls."""

import logging
from typing import NamedTuple

from driftknn.core.errors import InputError
from driftknn.kafka.topics import TopicLayout
from driftknn.service.settings import ServiceSettings
from driftknn.wire.state.partition import Checkpoint, Placement

log = logging.getLogger("driftknn.worker")


class InputOffsets(NamedTuple):
    """The offsets that Kafka reports for a partition of the input topic."""

    partition: int
    committed: int | None
    """The consumer group's offset."""
    first: int
    end: int
    committed_by_worker: bool = False
    """False if the group's offset was set by something else, such as an operator's reset."""


def _differ(one: str | None, other: str | None) -> bool:
    return None not in (one, other) and one != other


def input_was_replaced(checkpoint: Checkpoint | None, layout: TopicLayout) -> bool:
    """False if the state topic has a new id too, since then both were copied from another cluster."""
    if checkpoint is None or checkpoint.topic_ids is None:
        return False
    input_id, state_id = checkpoint.topic_ids
    return _differ(input_id, layout.input.id) and not _differ(state_id, layout.state.id)


def resume_offset(
    offsets: InputOffsets,
    checkpoint: Checkpoint | None,
    placement: Placement,
    layout: TopicLayout,
    service: ServiceSettings,
) -> int:
    """Raises `InputError` if resuming would skip or repeat input, unless an option allows that."""
    place = f"partition {offsets.partition} of {layout.topics.input}"
    if input_was_replaced(checkpoint, layout):
        offset: int | None = 0
    else:
        offset = _agreed_offset(place, offsets, checkpoint, layout, service)
    if offset is None:  # the partition has never been read
        offset = placement.first_offset(offsets.partition, layout.input.id)
    if offsets.first <= offset <= offsets.end:
        return offset
    why = (
        "was deleted before it was read"
        if offset < offsets.first
        else "is past the end, so the topic was replaced or has lost records"
    )
    loss = f"offset {offset} on {place} {why}"
    if service.on_expired_input == "stop":
        raise InputError(
            f"{loss}. Start with --on-expired-input skip to accept that and go on from its oldest record"
        )
    log.warning("%s; skipping to offset %d", loss, offsets.first)
    return offsets.first


def _agreed_offset(
    place: str,
    offsets: InputOffsets,
    checkpoint: Checkpoint | None,
    layout: TopicLayout,
    service: ServiceSettings,
) -> int | None:
    committed, saved = offsets.committed, checkpoint.offset if checkpoint else None
    if committed == saved or (committed == 0 and checkpoint is None):
        return committed
    is_copy = checkpoint and checkpoint.topic_ids and _differ(checkpoint.topic_ids[0], layout.input.id)
    if committed is None and not is_copy:
        log.warning(
            "the group's offset for %s has expired or was deleted; resuming from the state's, %s",
            *(place, saved),
        )
        if checkpoint and checkpoint.topic_ids is None and saved:
            log.warning(
                "version 1 of the state does not say which topic it was made from: if the input was deleted "
                "and made again, send the first %d messages of %s again",
                *(saved, place),
            )
        return saved
    if offsets.committed_by_worker and not is_copy and (committed or 0) < (saved or 0):
        # Workers commit the two together, so this is Kafka's doing: see docs/guarantee.md.
        log.warning("Kafka gave an outdated offset for %s; resuming from the state's, %s", place, saved)
        return saved
    group = "has no offset" if committed is None else f"is at offset {committed}"
    found = f"the state is at offset {saved}" if checkpoint else "there is no state"
    disagreement = f"on {place} the group {group}, but {found}"
    if service.on_offset_mismatch == "stop" and checkpoint is None:
        raise InputError(
            f"{disagreement}: the state topic was replaced, and those models are gone. Start with "
            "--on-offset-mismatch group to begin them anew from the group's offset, or with "
            "--on-offset-mismatch state to read all of the input again, which publishes its outputs again"
        )
    if service.on_offset_mismatch == "stop":
        cause = (
            "the state was copied from other topics, whose offsets may differ"
            if is_copy
            else "the group was reset"
        )
        raise InputError(
            f"{disagreement}: {cause}. Start with --on-offset-mismatch state to go on from the state, or "
            "with --on-offset-mismatch group to keep the models and read from the group's offset, which "
            "repeats or skips input"
        )
    log.warning("%s; following the %s", disagreement, service.on_offset_mismatch)
    return saved if service.on_offset_mismatch == "state" else committed
