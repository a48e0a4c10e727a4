"""The Compose file's start of Grafana, with stand-ins for Grafana's server and command line."""

import os
import subprocess
from types import SimpleNamespace

import pytest

from tests.deploy.files import compose_services, mounted

OWN_PASSWORD = "-my $own 'pass' \\word"


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Gives the server's variables, or None if it was not started, and what the command line was told."""

    def start(password="", *, existing_volume=False, reset_status=0):
        monkeypatch.setenv("GRAFANA_ADMIN_PASSWORD", password)
        service = compose_services()["grafana"]
        command_line, told = tmp_path / "grafana", tmp_path / "told"
        command_line.write_text(f'#!/bin/sh\n{{ echo "$*"; cat; }} >"{told}"\nexit {reset_status}\n')
        command_line.chmod(0o755)
        if existing_volume:
            (tmp_path / "grafana.db").touch()
        # `docker-compose config` doubles each $, so that its output is a Compose file again.
        env = {name: value.replace("$$", "$") for name, value in service["environment"].items()}
        env |= {"GF_PATHS_DATA": str(tmp_path), "GF_PATHS_HOME": "home", "GF_PATHS_CONFIG": "grafana.ini"}
        env["PATH"] = f"{tmp_path}:{os.defpath}"
        shell, script = service["entrypoint"]
        assert service["command"] == ["/run.sh"]  # the entry point of Grafana's image
        done = subprocess.run(
            [shell, mounted(service, script), "env"], env=env, capture_output=True, text=True
        )
        server = dict(line.split("=", 1) for line in done.stdout.splitlines()) or None
        return SimpleNamespace(server=server, told=told.read_text().splitlines() if told.exists() else [])

    return start


@pytest.mark.parametrize("existing_volume", [False, True])
def test_by_default_anyone_may_view_and_nobody_may_log_in(start, existing_volume):
    first, second = (start(existing_volume=existing_volume) for _ in range(2))
    expected = {
        "GF_AUTH_ANONYMOUS_ENABLED": "true",
        "GF_AUTH_ANONYMOUS_ORG_ROLE": "Viewer",
        "GF_AUTH_DISABLE_LOGIN_FORM": "true",
        "GF_AUTH_BASIC_ENABLED": "false",
    }

    assert expected.items() <= first.server.items()
    assert len(first.server["GF_SECURITY_ADMIN_PASSWORD"]) == 32
    assert first.server["GF_SECURITY_ADMIN_PASSWORD"] != second.server["GF_SECURITY_ADMIN_PASSWORD"]
    assert first.told == []


def test_a_password_of_ones_own_opens_the_login(start):
    started = start(OWN_PASSWORD)

    assert started.server["GF_SECURITY_ADMIN_PASSWORD"] == OWN_PASSWORD
    assert "GF_AUTH_DISABLE_LOGIN_FORM" not in started.server


def test_a_password_of_ones_own_replaces_that_of_an_existing_volume(start):
    started = start(OWN_PASSWORD, existing_volume=True)
    arguments, password = started.told

    assert arguments.endswith("admin reset-admin-password --password-from-stdin")
    assert password == OWN_PASSWORD
    assert started.server


def test_grafana_does_not_start_if_the_old_password_could_not_be_replaced(start):
    assert start(OWN_PASSWORD, existing_volume=True, reset_status=1).server is None
