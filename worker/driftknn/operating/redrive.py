"""Sends chosen dead letters to the input topic again, each once."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from itertools import groupby
from typing import Literal, NamedTuple

from confluent_kafka import Message

from driftknn.core.settings import MIB
from driftknn.kafka.letters import DeadLetter
from driftknn.kafka.scanning import Scanner
from driftknn.operating.ledger import LedgerWriter, entry_of, read_ledger
from driftknn.operating.receipts import Receipts
from driftknn.operating.resending import Resender, Unsendable
from driftknn.wire.encoding import Encoded

LETTERS_PER_COMMIT, _BYTES_PER_COMMIT = 2000, 4 * MIB
_MOST_NAMES = 10_000
"""Names that are kept to suggest the nearest from. Each junk message may have a key of its own."""


class Selection(NamedTuple):
    stream: str | None = None
    reasons: Collection[str] | None = None
    since: float = 0.0


class Outcome(NamedTuple):
    letter: DeadLetter
    stream: str | None
    status: Literal["sent", "would send", "sent before", "unsendable"]
    obstacle: str | None = None
    """Why it is unsendable."""


class _Chosen(NamedTuple):
    letter: DeadLetter
    stream: str | None
    message: Message


class Redrive(AbstractContextManager["Redrive"]):
    def __init__(self, scanner: Scanner, resender: Resender, *, dry_run: bool, again: bool) -> None:
        self._scanner, self._resender, self._again = scanner, resender, again
        self._topic = scanner.connection.topics.dead_letter
        self._partitions = scanner.partitions(self._topic)
        self._writer: LedgerWriter | None = None
        self.streams: set[str] = set()
        """The streams that have letters, chosen or not."""
        with ExitStack() as stack:
            self.receipts = stack.enter_context(Receipts(scanner, None))
            if not dry_run:
                self._writer = stack.enter_context(closing(LedgerWriter(scanner, self.receipts.add)))
            self._sent = read_ledger(scanner)
            self._stack = stack.pop_all()

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def outcomes(self, selection: Selection) -> Iterator[Outcome]:
        """A letter is reported as sent only once that is committed. Letters that come meanwhile are left."""
        scanner, gone = self._scanner, set(self._sent)
        chosen, size = list[_Chosen](), 0
        for message in scanner.scan(self._topic, {}, scanner.ends(self._topic, self._partitions)):
            letter = DeadLetter.from_message(message)
            gone.discard(entry := entry_of(letter))
            stream = letter.stream
            if stream is not None and (len(self.streams) < _MOST_NAMES or stream == selection.stream):
                self.streams.add(stream)
            if selection.stream not in (None, stream) or letter.time < selection.since:
                continue
            if selection.reasons and letter.reason not in selection.reasons:
                continue
            if entry in self._sent and not self._again:
                yield Outcome(letter, stream, "sent before")
                continue
            chosen.append(_Chosen(letter, stream, message))
            if len(chosen) >= LETTERS_PER_COMMIT or (size := size + len(message)) >= _BYTES_PER_COMMIT:
                yield from self._send(chosen)
                chosen, size = [], 0
        yield from self._send(chosen)
        if self._writer and gone:  # Kafka has deleted these letters, so the ledger need not outgrow the topic
            self._writer.commit((), (), gone)

    def _send(self, chosen: Sequence[_Chosen]) -> list[Outcome]:
        messages, outcomes = list[Encoded](), list[Outcome]()
        status: Literal["sent", "would send"] = "sent" if self._writer else "would send"
        for source, group in groupby(chosen, _source_and_topic):
            run = list(group)
            made, obstacles = (
                self._resender.records(*source, [each.message for each in run])
                if source
                else self._as_sent(run)
            )
            messages += made
            for index, (letter, stream, _) in enumerate(run):
                obstacle = obstacles.get(index)
                outcomes.append(Outcome(letter, stream, "unsendable" if obstacle else status, obstacle))
        if self._writer and messages:
            self._writer.commit(messages, [entry_of(each.letter) for each in outcomes if not each.obstacle])
        return outcomes

    def _as_sent(self, run: Sequence[_Chosen]) -> tuple[list[Encoded], dict[int, str]]:
        messages, obstacles = [], {}
        for index, each in enumerate(run):
            try:
                messages.append(self._resender.message(each.letter))
            except Unsendable as obstacle:
                obstacles[index] = str(obstacle)
        return messages, obstacles


def _source_and_topic(chosen: _Chosen) -> tuple[str, str] | None:
    return (chosen.stream or "", chosen.letter.origin_place[0]) if chosen.letter.is_from_source else None
