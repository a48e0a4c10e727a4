"""Takes fetched records through a host: decode several, apply them, then encode their results.

A stage that runs several times over finds its code in the CPU's caches, which saves a tenth of the time with
large batches and a quarter with single rows. The outputs are those of one record at a time.
"""

import time
from collections import deque
from collections.abc import Mapping

from driftknn.core.errors import Reason, Rejected
from driftknn.service.host import Host, Input, Request

_DECODE_SECONDS, _APPLY_SECONDS = 0.002, 0.02
"""A stage hands on after this long, which also bounds the memory between stages."""


class Fault(Exception):
    """Our own code failed on the record, and may have left a stream half changed."""

    def __init__(self, record: Input) -> None:
        self.place = record.partition, record.offset


class Conveyor:
    def __init__(self, host: Host, faulty: Mapping[tuple[int, int], str]) -> None:
        """`faulty` has the detail for each partition and offset that is to be refused unread."""
        self.host, self._faulty = host, faulty
        self.records: deque[Input] = deque()
        self._decoded: deque[tuple[Input, Request | Rejected, float]] = deque()

    @property
    def loaded(self) -> bool:
        return bool(self.records or self._decoded)

    def turn(self) -> None:
        """Bring at least one record all the way into the host's pending work. Raises `Fault`."""
        host, applied, clock = self.host, [], time.monotonic
        try:
            now = clock()
            until = now if self._decoded else now + _DECODE_SECONDS
            while self.records and now < until:
                record, began = self.records.popleft(), now
                request, now = self._decode(record), clock()
                self._decoded.append((record, request, now - began))
            until = now + _APPLY_SECONDS
            while self._decoded and now < until:
                (record, request, took), began = self._decoded.popleft(), now
                answer, now = host.apply(record, request), clock()
                applied.append((record, answer, took + now - began))
            for record, answer, took in applied:
                if answer:
                    host.publish(record, answer)
                began, now = now, clock()
                host.pending.tally.took.append(took + now - began)
        except Exception as error:
            raise Fault(record) from error

    def _decode(self, record: Input) -> Request | Rejected:
        if self._faulty and (detail := self._faulty.get((record.partition, record.offset))):
            return Rejected(Reason.INTERNAL, detail)
        return self.host.read(record)
