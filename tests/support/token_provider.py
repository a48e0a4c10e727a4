"""A token provider for an OAUTHBEARER test broker, steered by files in the current directory."""

from pathlib import Path

from tests.support.security import ADMIN, unsigned_token

LIFE_SECONDS = 6


def token(folder=Path()):
    """Fails while the file `down` exists, and adds each token to the file `issued`."""
    issued = folder / "issued"
    if (folder / "down").exists():
        raise ConnectionError(f"no successor for {issued.read_text().split()[-1]}")
    text, expiry = unsigned_token(ADMIN, LIFE_SECONDS)
    with issued.open("a") as file:
        print(text, file=file)
    return text, round(expiry * 1000)
