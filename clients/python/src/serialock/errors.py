"""The exceptions of the package. A server error keeps its text, which starts with its code."""


class SerialockError(Exception):
    """The base class of every exception of the package."""


class RefusedError(SerialockError):
    """The call is invalid: a bad argument, a key of another type, or a missing ACL right."""


class FullError(SerialockError):
    """The width, the ID or the sale has no room."""


class NoSeedError(SerialockError):
    """The server may have forgotten numbers of this series, and needs a seed."""


class UnsureError(SerialockError):
    """The server may have granted this tick or these units before, so it does not grant them."""


class PendingError(SerialockError):
    """Another caller was still loading the cache entry when the wait expired."""


class UnavailableError(SerialockError):
    """The server did not serve the call within the timeout. The call may have taken effect."""


class ModuleMissingError(SerialockError):
    """The server has no serialock module, or one that is older than this package."""


class LockTimeoutError(SerialockError, TimeoutError):
    """The lock was not granted within `wait`."""


class LockLostError(SerialockError):
    """The lock ended before it was released, so another holder may have run meanwhile."""
