"""Jobs that run on one of the processes that fire them."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from time import monotonic
from typing import TypedDict
from zoneinfo import ZoneInfo

from ._lease import Lease, LeaseHandle, require_renewable
from ._protocol import (
    Command,
    Duration,
    OptionTable,
    Reply,
    create_token,
    decode_instant,
    encode_duration,
    encode_options,
    to_seconds,
)
from ._transport import Transport
from .errors import RefusedError, UnavailableError, UnsureError

_DEFAULT_LEASE = 30.0
# Longer than serialock.replica-grace: an unconfirmed claim may own the tick.
_DEFAULT_TIMEOUT = 60.0
_OPTIONS: OptionTable = {
    "every": ("EVERY", encode_duration),
    "cron": ("CRON", str),
    "quartz": ("QUARTZ", str),
    "delay": ("DELAY", encode_duration),
    "tz": ("TZ", str),
    "early": ("EARLY", encode_duration),
    "late": ("LATE", encode_duration),
    "attempts": ("ATTEMPTS", str),
    **dict.fromkeys(["manual", "lease", "timeout"]),
}

logger = logging.getLogger("serialock")


class JobOptions(TypedDict, total=False):
    """The options of `JOB.CLAIM`. Give one of `every`, `cron`, `quartz`, `delay` and `manual`."""

    every: Duration
    cron: str
    quartz: str
    delay: Duration
    manual: bool
    tz: str | ZoneInfo
    early: Duration
    late: Duration
    attempts: int
    lease: Duration
    """How long a run outlives a process that dies: 30 s by default. It renews itself."""
    timeout: Duration
    """How long the claim and the report are resent during an outage: 60 s by default."""


class JobRun(LeaseHandle):
    """A run that this process was granted."""

    def __init__(self, tick: datetime, lease: Lease) -> None:
        super().__init__(lease)
        self.tick = tick
        """The scheduled time of the run; with `delay` or `manual`, its start."""


current_run = ContextVar[JobRun | None]("current_run", default=None)


def get_current_run() -> JobRun:
    """The run of the innermost `claim` block or `run_once` function."""
    if run := current_run.get():
        return run
    raise RuntimeError("get_current_run() was called outside a job run")


class JobClaim:
    """One attempt to run a job, with its own token."""

    def __init__(self, transport: Transport, key: str, options: JobOptions) -> None:
        self._transport = transport
        self._key = key
        self._token = create_token()
        self._ttl = require_renewable("lease", options.get("lease", _DEFAULT_LEASE))
        self._timeout = to_seconds(options.get("timeout", _DEFAULT_TIMEOUT))
        self._arguments = ["LEASE", encode_duration(self._ttl), *encode_options(options, _OPTIONS)]
        if options.get("manual"):
            self._arguments.append("MANUAL")

    async def claim(self) -> JobRun | None:
        arguments = [self._token, *self._arguments]
        command = Command("JOB.CLAIM", self._key, arguments, timeout=self._timeout)
        deadline = monotonic() + self._timeout
        try:
            # Repeats if the lease lapsed before it was registered: the resend starts a new one.
            while (reply := await self._transport.execute(command)).value is not None:
                if lease := await self._transport.renewer.register(reply, self._ttl, self._extend):
                    return JobRun(decode_instant(reply.value), lease)
                if monotonic() >= deadline:
                    message = f"JOB.CLAIM {self._key!r} failed: each reply outlasted the lease"
                    raise UnavailableError(message)
        except RefusedError, UnsureError:
            raise
        except BaseException:
            await self._transport.withdraw(Command("JOB.FAIL", self._key, [self._token]))
            raise
        return None

    async def finish(self, run: JobRun | None, has_succeeded: bool) -> None:
        """Reports the result. A failure to do so must not hide the run's own result."""
        if run is None or run._lease.is_inherited():
            return
        run._lease.end()
        name = "JOB.DONE" if has_succeeded else "JOB.FAIL"
        command = Command(name, self._key, [self._token], timeout=self._timeout)
        if (reply := await self._transport.clean_up(command)) and reply.value is None:
            logger.warning("the job %r lost its lease, and another run has started", self._key)

    async def _extend(
        self, ttl: float, timeout: float | None, may_resend: Callable[[], bool]
    ) -> Reply:
        arguments = [self._token, encode_duration(ttl)]
        return await self._transport.execute(
            Command("JOB.EXTEND", self._key, arguments, timeout=timeout, may_resend=may_resend)
        )
