"""How to serve. The command line builds its flags from this, so it imports nothing heavy."""

import ipaddress
from typing import Self

from pydantic import Field, field_validator, model_validator

from nextitem.core.settings import Settings
from nextitem.data.options import microseconds_in

MAX_BODY_BYTES = 1 << 20
MAX_K = 1000
MAX_SESSION_ITEMS = 10_000
MAX_LISTED = 50_000
MAX_BATCH = 256
MAX_KEPT_EVENTS = 200
MAX_ID_LENGTH = 256
BACKLOG = 4096  # connections that wait to be accepted
_SHORTEST_KEY = 16


class ServeOptions(Settings):
    host: str = "127.0.0.1"
    """The address to listen on. Any but loopback needs an API key, or --no-auth."""
    port: int = Field(8000, ge=0, le=65535)
    """The port to listen on. 0 takes a free one."""
    workers: int | None = Field(None, ge=1, le=256)
    """Processes that answer. Default: one for each core, up to 8."""
    api_key: str | None = Field(None, repr=False)
    """What callers must send as "Authorization: Bearer KEY". Prefer the variable, which other users cannot see."""
    no_auth: bool = False
    """Listen beyond loopback with no API key."""
    allow_hosts: str | None = None
    """Host names, besides localhost, under which a server with no API key may be called, with commas between them."""
    catalogue: str | None = None
    """A file of stock and prices, which wins over the model's own and is read again when it changes."""
    log_dir: str | None = None
    """Write accepted events and shown recommendations here."""
    retention: str | None = None
    """Delete days of --log-dir that are older than this, such as 90d. Default: never."""
    session_store: str | None = Field(None, repr=False)
    """A redis:// address or an SQLite file. Default: a file in --log-dir, or else a temporary one."""
    session_expiry: str = "30m"
    """How long a session is kept after its latest event."""
    max_sessions: int = Field(200_000, ge=1)
    """Beyond this many kept sessions, the longest idle ones are dropped."""
    queue_depth: int = Field(512, ge=1)
    """How many requests may wait in one worker before more get a 503."""
    show_users: bool = False
    """Let the playground, and GET /v1/history, show real users' histories."""
    access_log: bool = False
    """Log a line for each request."""

    @field_validator("retention", "session_expiry")
    @classmethod
    def _is_a_duration(cls, duration: str | None) -> str | None:
        if duration is not None and seconds_in(duration) < 1:
            raise ValueError("it must be at least 1s")
        return duration

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        if self.api_key is not None and len(self.api_key.strip()) < _SHORTEST_KEY and not is_loopback(self.host):
            raise ValueError(f"The API key needs {_SHORTEST_KEY} characters. Make one with `openssl rand -hex 24`.")
        if self.api_key is not None and not self.api_key.strip():
            raise ValueError("The API key is empty. Make one with `openssl rand -hex 24`.")
        if not (self.api_key or self.no_auth or is_loopback(self.host)):
            raise ValueError(
                f"On {self.host}, anyone who can reach this machine could use the server. Set NEXTITEM_API_KEY, or "
                "give --no-auth if something else guards it."
            )
        if self.retention and not self.log_dir:
            raise ValueError("--retention applies to the files in --log-dir. Give that too.")
        return self


def seconds_in(duration: str) -> float:
    return microseconds_in(duration) / 1e6


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
