"""Follows a policy file. Whatever happens to the file, the last good policy stays in force."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from sidecar.policy.files import ManifestError, Problem, load_policy
from sidecar.policy.manifest import ResiliencePolicy
from sidecar.telemetry.counters import Stats
from sidecar.telemetry.event_kinds import EventKind

POLL_SECONDS = 0.25


class PolicyFile:
    """Polls by path, which sees renames and swapped symlinks on any file system."""

    def __init__(self, path: Path) -> None:
        """Raises ManifestError, since at first there is no good policy to keep."""
        self._path = path
        self._seen = self._loaded = file_version(self._path)
        self.policy = self._load()

    async def follow(self, apply: Callable[[ResiliencePolicy], None], stats: Stats) -> None:
        stats.policy_file_valid = True
        while True:
            await asyncio.sleep(POLL_SECONDS)
            self.poll(apply, stats)

    def poll(self, apply: Callable[[ResiliencePolicy], None], stats: Stats) -> None:
        """`apply` may refuse a policy by raising ManifestError."""
        before, self._seen = self._seen, file_version(self._path)
        # The first half of a manifest is often valid, so a file is read only once it has stopped changing.
        if self._seen != before or self._seen == self._loaded:
            return
        self._loaded = self._seen
        try:
            policy = self._load()
            if file_version(self._path) != self._seen:
                return
            if policy != self.policy or not stats.policy_file_valid:
                apply(policy)
        except Exception as error:  # whatever went wrong, the next edit must still be seen
            causes = error.problems[:10] if isinstance(error, ManifestError) else [f"{self._path}: {error!r}"]
            stats.policy_file_valid = False
            stats.events.add(EventKind.POLICY_REJECTED, "; ".join(map(str, causes)))
        else:
            self.policy = policy
            stats.policy_file_valid = True

    def _load(self) -> ResiliencePolicy:
        # Opening a pipe would block every request.
        if file_version(self._path) and not self._path.is_file():
            raise ManifestError(Problem(str(self._path), None, (), "is not a regular file"))
        return load_policy(self._path)


def file_version(path: Path) -> tuple[int, ...]:
    """Empty if it is missing."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
