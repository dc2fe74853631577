"""Files on the in-memory volume, which only the proxy's user may read."""

import os
from pathlib import Path


def private(path: str, flags: int) -> int:
    """An `opener`."""
    return os.open(path, flags, 0o600)


def write_private(path: Path, text: str) -> None:
    """All of it, or nothing."""
    draft = path.with_suffix(".draft")
    with open(draft, "w", opener=private) as file:
        file.write(text)
    draft.replace(path)
