"""confluent-kafka's producer, mended so that a fatal error is always raised as what it is.

The library raises a fatal error, such as being fenced, from a callback. If it then reports a delivery in the
same call, Python finds an exception pending, and wraps that in a SystemError.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import confluent_kafka

F = TypeVar("F", bound=Callable[..., Any])


def _unwrapping(method: F) -> F:
    @wraps(method)
    def call(*args: Any, **options: Any) -> Any:
        try:
            return method(*args, **options)
        except SystemError as wrapper:
            error: BaseException = wrapper
            while isinstance(error, SystemError) and error.__cause__:
                error = error.__cause__
            raise error from None

    return cast(F, call)


class Producer(confluent_kafka.Producer):
    """These are the calls that run callbacks."""

    poll = _unwrapping(confluent_kafka.Producer.poll)
    flush = _unwrapping(confluent_kafka.Producer.flush)
    commit_transaction = _unwrapping(confluent_kafka.Producer.commit_transaction)
    abort_transaction = _unwrapping(confluent_kafka.Producer.abort_transaction)
