"""Sends control messages to a stream, and waits for its worker's answer."""

from collections.abc import Iterable
from contextlib import closing
from zlib import crc32

from driftknn.core.errors import InputError
from driftknn.core.settings import Limits
from driftknn.kafka.scanning import Scanner
from driftknn.kafka.sending import Sender
from driftknn.operating.receipts import NotHandled, Receipts
from driftknn.wire.encoding import Encoded


class Refused(InputError):
    """A worker refused the message, and left the stream as it was."""


def apply(scanner: Scanner, stream: str, messages: Iterable[Encoded], home: int | None = None) -> None:
    """Send the messages in order, and return once a worker has committed them all.

    Raises `Refused` with the first refusal, or `NotHandled` if no worker answers within the scanner's
    timeout. `home` is the stream's `StoredStream.partition`, if it has one.
    """
    connection, checksums = scanner.connection, set()
    with Receipts(scanner, [stream]) as receipts:
        receipts.check_access()  # first, or a wrong prefix would leave a message waiting on a new topic
        receipts.check_group_access()
        sender = Sender(connection, scanner.timeout, Limits().max_message_bytes, receipts.add)
        with closing(sender):
            for message in messages:
                checksums.add(crc32(message.value))
                sender.send(message)
            sender.flush()
        try:
            receipts.wait([] if home is None else [home])
        except NotHandled as error:
            raise NotHandled(
                f"{error}. The message is still queued, and a worker will apply it when it gets there, so do "
                "not send it again. A refusal would then show in `driftknn tail dead-letter`"
            ) from None
        for letter in receipts.dead_letters():
            # The others are labels that were held, and that the message made the stream give up.
            if letter.value is None or crc32(letter.value) in checksums:
                raise Refused(f"the worker refused it ({letter.reason}): {letter.detail}")
