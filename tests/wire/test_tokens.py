"""The token that all clients share, on a clock that the tests move."""

import threading
import time
from types import SimpleNamespace

import pytest
from confluent_kafka import Producer

from driftknn import Client, InputError
from driftknn.kafka import tokens
from driftknn.kafka.connection import Connection
from driftknn.kafka.settings import KafkaSettings
from driftknn.kafka.tokens import TokenCache
from tests.support.processes import HOST, free_port, run_driftknn, start_driftknn, wait_until

HOUR = 3600


class Provider:
    def __init__(self):
        self.now, self.calls, self.before_answering = time.time(), 0, lambda: None

    def __call__(self):
        self.calls += 1
        token = f"{self.calls:04}-" + "secret" * 100
        self.before_answering()
        return token, self.now + HOUR


@pytest.fixture
def provider(monkeypatch):
    provider = Provider()
    monkeypatch.setattr(tokens, "time", SimpleNamespace(time=lambda: provider.now))
    return provider


@pytest.fixture
def nowhere():
    return f"{HOST}:{free_port()}"


def number(cache):
    """Which of the provider's tokens a client is given."""
    return int(cache.oauth_cb(None)[0][:4])


def test_one_token_serves_every_client_for_half_of_its_life(provider):
    cache = TokenCache(provider, print)
    for _ in range(3):
        assert cache.prepare() is None
        assert number(cache) == 1
        provider.now += HOUR / 5
    wait_until(lambda: number(cache) == 2)
    assert (provider.calls, cache.has_lapsed) == (2, False)


def test_a_client_that_is_made_after_a_long_rest_gets_a_new_token(provider):
    cache = TokenCache(provider, print)
    cache.prepare()
    provider.now += 2 * HOUR
    cache.prepare()
    assert number(cache) == 2


@pytest.mark.parametrize("scale", [1, 1000])
def test_the_expiry_is_in_seconds_or_milliseconds(provider, scale):
    cache = TokenCache(lambda: ("token\n", round((provider.now + HOUR) * scale)), print)
    cache.prepare()
    assert cache.oauth_cb(None) == ("token", pytest.approx(provider.now + HOUR / 2, abs=1))


def test_a_call_that_hangs_holds_nothing_up_and_is_followed_by_another(provider):
    failures, release = [], threading.Event()
    cache = TokenCache(provider, failures.append)
    cache.prepare()
    provider.before_answering = release.wait
    for _ in range(HOUR):
        provider.now += 2
        assert number(cache) == 1
    assert provider.calls < 12
    assert cache.last_failure() == failures[0] == "the token provider did not answer within 10 s"
    provider.before_answering = lambda: None
    provider.now += 2 * HOUR
    wait_until(lambda: number(cache) > 1)
    assert cache.last_failure() is None
    release.set()


def test_a_client_can_be_made_while_the_provider_is_down(provider, nowhere):
    connection = Connection(KafkaSettings(bootstrap=nowhere), {}, provider)
    connection.open(dict)
    provider.now, provider.before_answering = provider.now + 2 * HOUR, lambda: 1 / 0
    connection.open(Producer)
    assert "the token provider raised ZeroDivisionError" in connection.last_failure()


def test_the_latest_tokens_are_masked_even_when_cut_short(provider):
    cache, seen = TokenCache(provider, print), []
    for _ in range(20):
        cache.prepare()
        seen.append(cache.oauth_cb(None)[0])
        provider.now += HOUR
    assert cache.redact(f"bad {seen[-2]} and {seen[-1][:100]}") == "bad *** and ***"
    assert cache.redact(seen[0]) == seen[0]


@pytest.mark.parametrize(
    ("function", "properties", "message"),
    [
        (lambda: "secret", {}, r"must return \(token, expiry\), not str"),
        (lambda: (4e9, "secret"), {}, r"a string and a number, not \(float, str\)"),
        (lambda: (b"secret", 4e9), {}, r"not \(bytes, float\)"),
        (lambda: ("Bearer secret", 4e9), {}, "has a space"),
        (lambda: ("secret", 900), {}, "expiry 900, which is no future time"),
        (lambda: ("secret", float("nan")), {}, "no future time"),
        (lambda: ("secret", time.time_ns()), {}, "no future time"),
        (lambda region: None, {}, "raised TypeError: .* 'region'"),
        (threading.Event().wait, {}, "did not answer"),
        ("login:token", {}, "must be a function, not str"),
        (print, {"sasl.mechanisms": "PLAIN"}, "sasl.mechanisms=PLAIN; .* OAUTHBEARER"),
        (print, {"security.protocol": "ssl"}, "security.protocol=ssl; .* SASL_SSL"),
        (print, {"sasl.oauthbearer.method": "oidc"}, "method=oidc"),
        (print, {"oauth_cb": print}, "not both"),
    ],
)
def test_a_mistake_is_named_and_no_token_is_shown(function, properties, message, nowhere, monkeypatch):
    monkeypatch.setattr(tokens, "ANSWER_SECONDS", 0.5)
    with pytest.raises(InputError, match=message) as refusal:
        Client(nowhere, kafka=properties, token_provider=function).reset("s")
    assert "secret" not in str(refusal.value)


def test_librdkafkas_own_callback_is_passed_on():
    assert Connection(KafkaSettings(), {"oauth_cb": print}).open(dict)["oauth_cb"] is print


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("login.py:token", "takes MODULE:FUNCTION"),
        (
            "absent:token",
            "No module named 'absent'. Put that module in the current directory or on PYTHONPATH",
        ),
        ("login:absent", "has no attribute 'absent'"),
        ("login:token", "the token provider raised KeyError: 'region'"),
    ],
)
def test_a_command_reports_a_wrong_provider_in_one_line(name, message, nowhere, tmp_path):
    (tmp_path / "login.py").write_text("def token(): return {}['region']")
    done = run_driftknn("tail", "scores", "--bootstrap", nowhere, "--token-provider", name, cwd=tmp_path)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert message in done.stderr


def test_a_command_stops_cleanly_while_a_client_waits_for_its_token(nowhere, tmp_path):
    (tmp_path / "login.py").write_text("def token(): print('asked', flush=True); return 'token', 4e9")
    arguments = ("tail", "scores", "--bootstrap", nowhere, "--token-provider", "login:token")
    with start_driftknn(*arguments, cwd=tmp_path) as tail:
        tail.wait_for_log("asked")
        time.sleep(0.2)
        assert tail.terminate() == 0, tail.log()
