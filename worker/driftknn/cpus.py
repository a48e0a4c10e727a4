"""How many CPUs this process may use. In a container, that is often far fewer than the machine has."""

import math
from functools import cache
from pathlib import Path

from driftknn.core.threads import affinity_cpus, set_default_threads


def respect_cpu_quota() -> None:
    """Make `usable_cpus` the search's default thread count. A count given to `set_threads` still wins."""
    set_default_threads(usable_cpus)


@cache
def usable_cpus(root: Path = Path("/")) -> int:
    """The CPUs in this process's affinity mask, capped by the quota of its cgroup and those above it."""
    cpus = affinity_cpus()
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        # The parents include the top of the mount, where a container sees its own group whatever its path.
        for level in (group, *group.parents):
            cpus = min(cpus, _quota(root / "sys/fs/cgroup" / controllers / level) or cpus)
    return cpus


def _quota(group: Path) -> int | None:
    version_1 = f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
    match (_read(group / "cpu.max") or version_1).split():
        case [quota, period] if quota.isdigit():
            return math.ceil(int(quota) / int(period))
    return None


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
