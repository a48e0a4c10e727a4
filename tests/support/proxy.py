"""A TCP proxy in front of a test broker, which can delay what passes, or rewrite plaintext Kafka frames."""

import asyncio
import threading
from contextlib import suppress

from tests.support.processes import HOST, free_port

PRODUCE, METADATA, DESCRIBE_CONFIGS = 0, 3, 32
"""Kafka's API keys."""


def unchanged(api_key, frame):
    return frame


class Proxy:
    """Set its attributes at any time.

    round_trip:  seconds added to each exchange, and to the opening of a connection.
    on_request, on_response:  functions of an API key and a frame, which return the frame to pass on.
                 They apply to connections that are opened while either is set.
    """

    def __init__(self, target_port):
        self.port, self._target_port = free_port(), target_port
        self.round_trip, self.on_request, self.on_response = 0.0, unchanged, unchanged
        started = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(started)), daemon=True)
        self._thread.start()
        started.wait()

    def close(self):
        self._loop.call_soon_threadsafe(self._closed.set)
        self._thread.join()

    async def _serve(self, started):
        self._loop, self._closed = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._connect, HOST, self.port)
        started.set()
        await self._closed.wait()
        server.close()

    async def _connect(self, from_client, to_client):
        framed, api_keys = (self.on_request, self.on_response) != (unchanged, unchanged), {}

        def request(frame):  # its length, API key, API version and correlation id come first
            api_key = api_keys[frame[8:12]] = int.from_bytes(frame[4:6])
            return self.on_request(api_key, frame)

        def response(frame):  # its length and correlation id come first
            return self.on_response(api_keys.pop(frame[4:8]), frame)

        with suppress(OSError, asyncio.CancelledError):
            await asyncio.sleep(self.round_trip)
            from_broker, to_broker = await asyncio.open_connection(HOST, self._target_port)
            await asyncio.gather(
                self._relay(from_client, to_broker, request if framed else None),
                self._relay(from_broker, to_client, response if framed else None),
            )
        to_client.close()

    async def _relay(self, reader, writer, rewrite):
        in_flight = asyncio.Queue()

        async def receive():
            with suppress(OSError, asyncio.IncompleteReadError):
                while data := await (reader.readexactly(4) if rewrite else reader.read(1 << 16)):
                    if rewrite:
                        data = rewrite(data + await reader.readexactly(int.from_bytes(data)))
                    in_flight.put_nowait((self._loop.time() + self.round_trip / 2, data))
            in_flight.put_nowait(None)

        async def deliver():
            while item := await in_flight.get():
                await asyncio.sleep(item[0] - self._loop.time())
                writer.write(item[1])
                await writer.drain()

        try:
            await asyncio.gather(receive(), deliver())
        finally:
            writer.close()
