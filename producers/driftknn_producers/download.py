"""Find a dataset's file on this machine, or download it. Every copy's checksum is verified first."""

import gzip
import hashlib
import os
import zlib
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TransferSpeedColumn

from driftknn.core.errors import InputError

# The connect and read timeouts, in seconds. The first is short, so that an offline machine fails quickly.
_TIMEOUT = (4, 30)


class DatasetMissing(InputError):
    """A dataset has no local copy and cannot be downloaded. The message says which file to put where."""


@dataclass(frozen=True)
class Download:
    url: str
    sha256: str
    extracted: tuple[str, str] | None = None
    """The name of a gzip file accepted in place of the download, and the SHA-256 of its unpacked content."""

    @property
    def file(self) -> str:
        return self.url.rpartition("/")[2]


def locate(download: Download, data_dir: Path | None) -> Path | None:
    """A verified copy in `data_dir` or the cache. Failing that, a bad copy in `data_dir` is an error."""
    copies = [(download.file, download.sha256), *([download.extracted] if download.extracted else [])]
    wrong = []
    for folder in filter(None, (data_dir, _cache())):
        for name, sha256 in copies:
            path = folder.expanduser() / name
            if os.path.isfile(path):
                if _sha256(path, unpack=name != download.file) == sha256:
                    return path
                if folder == data_dir:
                    wrong.append(path)
    # A damaged copy in the cache is downloaded again, but a file of the user's is never overwritten.
    if wrong:
        raise DatasetMissing(
            f"{wrong[0]} is not the published file: it cannot be read, or its checksum differs. "
            f"Remove it and get {download.url}, or give its path to read it as it is."
        )
    return None


def locate_or_download(name: str, download: Download, data_dir: Path | None, offline: bool) -> Path:
    """The local copy, or else a download: into `data_dir` if that is writable, otherwise into the cache."""
    if found := locate(download, data_dir):
        return found
    data_dir = data_dir and data_dir.expanduser()
    folder = data_dir if data_dir and _writable(data_dir) else _cache()
    remedy = (
        f"Get {download.url} and put it at {folder / download.file}, "
        "or in a folder that you name with --data-dir."
    )
    if offline:
        raise DatasetMissing(f"{name} is not on this machine, and --offline is set. {remedy}")

    import pooch  # imported here because it loads requests, which only a download needs

    pooch.get_logger().setLevel("WARNING")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with closing(_ProgressBar(name)) as bar:
            downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=1 << 16, timeout=_TIMEOUT)
            checksum = f"sha256:{download.sha256}"
            return Path(pooch.retrieve(download.url, checksum, download.file, folder, downloader=downloader))
    except OSError as error:  # the exceptions of the requests library are OSErrors too
        raise DatasetMissing(f"{name} could not be downloaded ({_cause(error)}). {remedy}") from error
    except ValueError as error:
        raise DatasetMissing(f"{name} was downloaded, but its checksum differs. {remedy}") from error


def _cache() -> Path:
    return platformdirs.user_cache_path("driftknn", appauthor=False)


def _writable(folder: Path) -> bool:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    return nearest.is_dir() and os.access(nearest, os.W_OK) and bool(nearest.stat().st_mode & 0o222)


def _sha256(path: Path, unpack: bool) -> str | None:
    try:
        with gzip.open(path) if unpack else path.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()
    except (OSError, EOFError, zlib.error):
        return None


def _cause(error: BaseException) -> str:
    """The message of the innermost exception. The three that requests wraps it in are much longer."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or str(error)


class _ProgressBar:
    """The part of tqdm's interface that pooch calls, drawn by rich once the first bytes arrive."""

    def __init__(self, name: str) -> None:
        self.total = 0
        columns = TextColumn(f"Downloading {name}"), BarColumn(), DownloadColumn(), TransferSpeedColumn()
        self._progress = Progress(*columns, console=Console(stderr=True), redirect_stdout=False)
        self._task = self._progress.add_task(name, total=None)

    def update(self, size: int) -> None:
        self._progress.start()
        self._progress.update(self._task, total=self.total or None, advance=size)

    def reset(self) -> None:
        if self.total:  # pooch calls this at the end, and then reports the whole size again
            self._progress.update(self._task, completed=0)

    def close(self) -> None:
        if self._progress.live.is_started:
            self._progress.stop()
