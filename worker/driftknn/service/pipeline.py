"""Takes fetched records through a host: decode several, apply them, then encode their results.

A stage that runs several times over finds its code in the CPU's caches, which saves a tenth of the time with
large batches and a quarter with single rows. The outputs are those of one record at a time.
"""

import time
from collections.abc import Sequence

from driftknn.service.faults import Fault, Faults
from driftknn.service.records import Input
from driftknn.service.stream_store import Host

_DECODE_SECONDS, _APPLY_SECONDS = 0.002, 0.02
"""A stage hands on after this long, which also bounds the memory between stages."""


def convey(host: Host, records: Sequence[Input], faults: Faults) -> int:
    """Bring the first of the records, and as many more as time allows, into the host's pending work.

    Returns how many. Raises `Fault` or MemoryError, after which the host is unfit for use.
    """
    decoded, applied, clock = [], [], time.monotonic
    try:
        now = clock()
        until = now + _DECODE_SECONDS
        for record in records:
            request = faults.refusal(record) or host.read(record)
            began, now = now, clock()
            decoded.append((record, request, now - began))
            if now > until:
                break
        until = now + _APPLY_SECONDS
        for record, request, took in decoded:
            answer = host.apply(record, request)
            if faults.is_suspect(record):
                host.save()
            began, now = now, clock()
            applied.append((record, answer, took + now - began))
            if now > until:
                break
        for record, answer, took in applied:
            if answer:
                host.publish(record, answer)
            began, now = now, clock()
            host.pending.tally.took.append(took + now - began)
    except MemoryError:
        raise
    except Exception as error:
        raise Fault(record) from error
    return len(applied)
