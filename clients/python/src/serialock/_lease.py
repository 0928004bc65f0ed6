"""Renewal of locks and job runs, which the server ends unless they are extended."""

import logging
import math
import os
import threading
from collections.abc import Awaitable, Callable
from time import monotonic

from ._protocol import Duration, Reply, to_seconds
from ._runtime import Runtime, resolve
from .errors import SerialockError

_MIN_TTL = 0.3
_POLL_INTERVAL = 0.05

logger = logging.getLogger("serialock")

type Extension = Callable[[float, float | None, Callable[[], bool]], Awaitable[Reply]]
"""Takes the new TTL, the timeout and `Command.may_resend`. A nil reply means that it has ended."""


def require_renewable(name: str, duration: Duration) -> float:
    """Converts `duration` to seconds, and refuses one that would end before its renewal."""
    seconds = to_seconds(duration)
    if not seconds >= _MIN_TTL:
        raise ValueError(f"{name} must be at least {_MIN_TTL} seconds, got {seconds}")
    return seconds


class Lease:
    def __init__(
        self, renewer: LeaseRenewer, ttl: float, max_hold: float, sent_at: float, extend: Extension
    ) -> None:
        self._renewer = renewer
        self._ttl = ttl
        self._ends_at = monotonic() + max_hold
        self._extend = extend
        self._pid = os.getpid()
        self._is_active = True
        self._is_lost = False
        self._loss_callbacks: list[Callable[[], object]] = []
        self._record_grant(sent_at, ttl)

    def is_inherited(self) -> bool:
        """Whether this process is a fork of the holder."""
        return os.getpid() != self._pid

    def is_held(self) -> bool:
        return self._is_active and monotonic() < self.expires_at and not self.is_inherited()

    def add_loss_callback(self, callback: Callable[[], object]) -> None:
        with self._renewer.mutex:
            if not self._is_lost:
                self._loss_callbacks.append(callback)
                return
        self._renewer.runtime.spawn(_run_callback(callback))

    def end(self) -> bool:
        """Stops the renewal, and returns whether the lease was held until now."""
        with self._renewer.mutex:
            was_held = self.is_held()
            self._is_active = False
            self._renewer.leases.discard(self)
        return was_held

    def mark_lost(self) -> None:
        with self._renewer.mutex:
            if not self._is_active:
                return
            self._is_active, self._is_lost = False, True
            self._renewer.leases.discard(self)
        for callback in self._loss_callbacks:
            self._renewer.runtime.spawn(_run_callback(callback))

    def is_due(self, now: float) -> bool:
        return now >= self._renew_at

    def renew_if_due(self, now: float) -> None:
        if now >= self.expires_at:
            self.mark_lost()
        elif self.is_due(now):
            self._renew_at = math.inf
            self._renewer.runtime.spawn(self._renew_in_background())

    async def renew(self, timeout: float | None = None) -> bool:
        """Returns whether the server still had the lease."""
        ttl = max(min(self._ttl, self._ends_at - monotonic()), 0.001)
        reply = await self._extend(ttl, timeout, lambda: self._is_active)
        if reply.value is not None:
            self._record_grant(reply.sent_at, ttl)
        return reply.value is not None

    def _record_grant(self, sent_at: float, ttl: float) -> None:
        """Counts from the send, because the server cannot have started to count before it."""
        self.expires_at = min(sent_at + ttl, self._ends_at)
        self._renew_at = math.inf if ttl < self._ttl else sent_at + ttl / 3

    async def _renew_in_background(self) -> None:
        try:
            if self._is_active and not await self.renew(self.expires_at - monotonic()):
                self.mark_lost()
        except SerialockError as error:
            if self._is_active:
                logger.warning("could not renew a lease: %s", error)
                self._renew_at = monotonic() + self._ttl / 10


async def _run_callback(callback: Callable[[], object]) -> None:
    try:
        await resolve(callback())
    except Exception:
        logger.exception("an on_lost callback failed")


class LeaseRenewer:
    """Polls all leases, because a timer for each would cost more than most locks are held for."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.mutex = threading.Lock()
        self.leases: set[Lease] = set()
        self._is_polling = False

    async def register(
        self, grant: Reply, ttl: float, extend: Extension, max_hold: float = math.inf
    ) -> Lease | None:
        """Starts to renew a grant. Returns None if the grant has ended already."""
        lease = Lease(self, ttl, max_hold, grant.sent_at, extend)
        # After a wait or a resend, only the server knows how much of the lease is left.
        is_due = grant.was_resent or lease.is_due(monotonic())
        if is_due and not (await lease.renew() and lease.is_held()):
            return None
        with self.mutex:
            self.leases.add(lease)
            was_polling, self._is_polling = self._is_polling, True
        if not was_polling:
            self.runtime.spawn_daemon(self._poll_leases())
        return lease

    def abandon_leases(self) -> None:
        for lease in self.leases.copy():
            lease.mark_lost()

    async def _poll_leases(self) -> None:
        while True:
            try:
                await self.runtime.sleep(_POLL_INTERVAL)
            except BaseException:
                # The application cancelled all tasks. The next lease starts another.
                self._is_polling = False
                raise
            with self.mutex:
                if not (leases := list(self.leases)):
                    self._is_polling = False
                    return
            now = monotonic()
            for lease in leases:
                lease.renew_if_due(now)


class LeaseHandle:
    """What the holder of a lock or a job run can observe."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease

    @property
    def is_held(self) -> bool:
        """False once it has ended or may be lost, and in a forked child. It sends nothing."""
        return self._lease.is_held()

    def on_lost(self, callback: Callable[[], object]) -> None:
        """Runs `callback` on another thread or task when it is lost, or now if it was lost."""
        self._lease.add_loss_callback(callback)
