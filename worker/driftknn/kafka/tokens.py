"""The OAUTHBEARER login: one token from the user's provider, shared by all clients and renewed in time.

librdkafka asks each client's `oauth_cb` for a token on a thread that also delivers the answers to admin
requests, and a client cannot be made while that callback fails. So the callback never waits and never fails:
it hands out the latest token, even an expired one, and the provider runs on a thread of its own. To the rest
of driftknn, a provider that is down for long looks like a broker that is down.
"""

import re
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NamedTuple

from driftknn.core.errors import InputError

TokenProvider = Callable[[], tuple[str, float]]
"""Returns a token, and its expiry in seconds or milliseconds since the epoch."""

ANSWER_SECONDS = 10
"""A call of the provider that takes longer counts as failed, though a late token is still used."""
_RETRY_SECONDS = 2
_MASKED_TOKENS = 8
"""Only the latest tokens are masked. Every client stops using a token within seconds of its renewal."""
_MASKED_START = 24
"""A token is recognized by this many characters, since librdkafka cuts long messages short."""
_LATEST_EXPIRY = 1e11
"""In seconds this is the year 5138, and in milliseconds 1973, so it tells the two units apart."""


def login_properties(given: Mapping[str, Any]) -> dict[str, str]:
    """The properties that a token provider needs. Raises `InputError` if the user's contradict them."""
    allowed = {
        "security.protocol": ("SASL_SSL", "SASL_PLAINTEXT"),
        "sasl.mechanism": ("OAUTHBEARER",),
        "sasl.mechanisms": ("OAUTHBEARER",),
        "sasl.oauthbearer.method": ("default",),
    }
    for name, values in allowed.items():
        if name in given and str(given[name]).lower() not in map(str.lower, values):
            raise InputError(
                f"a token provider cannot be used with {name}={given[name]}; "
                f"leave that property out, or set it to {' or '.join(values)}"
            )
    if "oauth_cb" in given:
        raise InputError("give either a token provider or oauth_cb, not both")
    return {"security.protocol": "SASL_SSL", "sasl.mechanism": "OAUTHBEARER"}


class Tokens(NamedTuple):
    """What a `TokenCache` holds."""

    latest: tuple[str, ...]
    expiry: float
    renew_at: float


class TokenCache:
    def __init__(self, provider: TokenProvider, on_failure: Callable[[str], None]) -> None:
        """`on_failure` is told why a renewal failed, from any thread."""
        if not callable(provider):
            raise InputError(f"the token provider must be a function, not {type(provider).__name__}")
        self._provider, self._on_failure = provider, on_failure
        self._lock = threading.RLock()
        self._tokens: deque[str] = deque(maxlen=_MASKED_TOKENS)  # the latest is last
        self._expiry = self._renew_at = 0.0
        self._unanswered_calls = 0  # since the provider last returned or raised
        self._failure: str | None = None
        self.has_lapsed = False
        """Whether a token has ever expired before its renewal. Kafka then refuses logins, for a while."""

    def prepare(self) -> str | None:
        """Call this before opening a client. Returns an error message if there has never been a token."""
        with self._lock:
            is_first = not self._tokens
            call = self._start_call() if is_first or time.time() >= self._renew_at else None
        if call and time.time() >= self._expiry:
            call.join(ANSWER_SECONDS if is_first else 1)
        if self._tokens:
            return None
        return self._failure or f"the token provider did not answer within {ANSWER_SECONDS} s"

    def oauth_cb(self, config: str | None) -> tuple[str, float]:
        """The token, and as its expiry the time at which librdkafka should call this again."""
        with self._lock:
            if time.time() >= self._renew_at:
                self._start_call()
            self.has_lapsed |= time.time() + _RETRY_SECONDS >= self._expiry
            ask_again_at = 0.0 if self._unanswered_calls else self._renew_at
            return self._tokens[-1], max(ask_again_at, time.time() + _RETRY_SECONDS)

    def held(self) -> Tokens:
        with self._lock:
            return Tokens(tuple(self._tokens), self._expiry, self._renew_at)

    def follow(self, held: Tokens) -> None:
        """Use the tokens of another process, which alone calls the provider and reports its failures."""
        with self._lock:
            self._tokens, self._expiry, self._renew_at = deque(held.latest), held.expiry, held.renew_at
            self._provider, self._on_failure = lambda: (held.latest[-1], held.expiry), lambda _: None

    def last_failure(self) -> str | None:
        """Why there is no valid token, if there is none."""
        return self._failure if time.time() >= self._expiry else None

    def redact(self, text: str) -> str:
        for token in self._tokens.copy():
            text = re.sub(re.escape(token[:_MASKED_START]) + r"\S*", "***", text)
        return text

    def _start_call(self) -> threading.Thread:
        """A call may hang forever, so a retry is scheduled at once. Its delay doubles, to limit threads."""
        if self._unanswered_calls:
            self._fail(f"the token provider did not answer within {ANSWER_SECONDS} s")
        self._renew_at = time.time() + ANSWER_SECONDS * 2**self._unanswered_calls
        self._unanswered_calls += 1
        call = threading.Thread(target=self._call, name="token-provider", daemon=True)
        call.start()
        return call

    def _call(self) -> None:
        try:
            token, expiry = _checked(self._provider())
        except BaseException as error:  # noqa: BLE001 - the user's code may raise anything, or call sys.exit
            cause = error if isinstance(error, _BadAnswer) else f"raised {type(error).__name__}: {error}"
            with self._lock:
                self._unanswered_calls = 0
                self._renew_at = time.time() + _RETRY_SECONDS
                self._fail(f"the token provider {cause}")
            return
        with self._lock:
            self._unanswered_calls = 0
            if expiry >= self._expiry:  # a call that hung may bring an older token
                if not self._tokens or token != self._tokens[-1]:
                    self._tokens.append(token)
                self._expiry = expiry
            self._failure = None
            self._renew_at = time.time() + max((self._expiry - time.time()) / 2, _RETRY_SECONDS)

    def _fail(self, cause: str) -> None:
        self._failure = self.redact(cause)
        if self._tokens:
            self._on_failure(self._failure)


class _BadAnswer(Exception):
    """The message never shows what the provider returned, since that may be a secret."""


def _checked(answer: object) -> tuple[str, float]:
    """The token, and its expiry in seconds."""
    match answer:
        case (str(token), Real() as number):
            token, expiry = token.strip(), float(number)
        case (*items,):
            kinds = ", ".join(type(item).__name__ for item in items)
            raise _BadAnswer(f"must return (token, expiry), a string and a number, not ({kinds})")
        case _:
            raise _BadAnswer(f"must return (token, expiry), not {type(answer).__name__}")
    if not re.fullmatch(r"[!-~]+", token):
        raise _BadAnswer("returned a token that is empty, or has a space or a character outside ASCII")
    if expiry > _LATEST_EXPIRY:
        expiry /= 1000
    if not time.time() < expiry < _LATEST_EXPIRY:
        raise _BadAnswer(
            f"returned the expiry {number}, which is no future time in seconds or milliseconds since 1970"
        )
    return token, expiry
