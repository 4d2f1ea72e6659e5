"""Releases of torch. They differ in their syncs, so whatever names a sync says for which of them it holds."""

import re
from dataclasses import dataclass
from typing import NamedTuple, Self

NEWEST_CHECKED_VERSION = "2.16.0"


class Release(NamedTuple):
    major: int
    minor: int

    @classmethod
    def of(cls, version: str) -> Self:
        """From a version such as "2.14" or "2.16.0a0+git1"."""
        major, minor = re.findall(r"\d+", version)[:2]
        return cls(int(major), int(minor))

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


OLDEST = Release(2, 11)
NEWEST_CHECKED = Release.of(NEWEST_CHECKED_VERSION)


@dataclass(frozen=True)
class Releases:
    """A range, with both ends included. An open end takes in releases that are yet to come."""

    since: str | None = None
    until: str | None = None

    def __contains__(self, release: Release) -> bool:
        is_too_old = self.since is not None and release < Release.of(self.since)
        is_too_new = self.until is not None and release > Release.of(self.until)
        return not (is_too_old or is_too_new)
