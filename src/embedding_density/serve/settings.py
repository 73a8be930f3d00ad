"""The server's settings and limits."""

import ipaddress
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ..errors import InputError, check_fraction, check_positive

TOKEN_VARIABLE = "EMBEDDING_DENSITY_TOKEN"
_MIN_TOKEN_LENGTH = 16
# A client that sends or takes nothing for this long is dropped.
IDLE_TIMEOUT_SECONDS = 10.0


@dataclass(frozen=True)
class Settings:
    """The options of the `serve` command, validated. Listening beyond loopback needs a token."""

    host: str = "127.0.0.1"
    port: int = 8000
    token: str | None = field(default=None, repr=False)
    state: Path | None = None
    alpha: float = 0.01
    audit_rate: float = 0.0
    max_megabytes: int = 64
    max_items: int = 1000
    max_characters: int = 200_000
    max_queue: int = 64
    log: Path | None = None
    log_megabytes: int = 1000

    def __post_init__(self) -> None:
        check_fraction("alpha", self.alpha)
        check_fraction("The audit rate", self.audit_rate, zero=True, one=True)
        for name in ("max_megabytes", "max_items", "max_characters", "max_queue", "log_megabytes"):
            check_positive(f"--{name.replace('_', '-')}", getattr(self, name))
        remedy = f"Set {TOKEN_VARIABLE} to a secret of at least {_MIN_TOKEN_LENGTH} ASCII characters, with no spaces."
        if self.token is None and not is_loopback(self.host):
            raise InputError(f"Answers reveal base items, so listening on {self.host!r} needs a token. {remedy}")
        if self.token and (len(self.token) < _MIN_TOKEN_LENGTH or not all("!" <= each <= "~" for each in self.token)):
            raise InputError(f"The token is too short, or cannot be sent in a header. {remedy}")

    @classmethod
    def with_token(cls, **options: Any) -> Self:
        """Make settings that have the environment's token, if it has one."""
        return cls(token=os.environ.get(TOKEN_VARIABLE, "").strip() or None, **options)

    @property
    def max_bytes(self) -> int:
        """The limit on one request's body."""
        return self.max_megabytes * 1_000_000

    @property
    def max_total_bytes(self) -> int:
        """The limit on the bodies of all open requests together."""
        return 4 * self.max_bytes


def is_loopback(host: str) -> bool:
    """Tell whether a host is "localhost" or a loopback address, without a DNS look-up."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
