/** The base class of every error of the package. A server error's text starts with its code. */
export class SerialockError extends Error {
  override name = this.constructor.name;
}

/** The call is invalid: a bad argument, a key of another type, or a missing ACL right. */
export class RefusedError extends SerialockError {}

/** The width, the ID or the sale has no room. */
export class FullError extends SerialockError {}

/** The server may have forgotten numbers of this series, and needs a seed. */
export class NoSeedError extends SerialockError {}

/** The server may have granted this tick or these units before, so it does not grant them. */
export class UnsureError extends SerialockError {}

/** Another caller was still loading the cache entry when the wait expired. */
export class PendingError extends SerialockError {}

/** The server did not serve the call within the timeout. The call may have taken effect. */
export class UnavailableError extends SerialockError {}

/** The server has no serialock module, or one that is older than this package. */
export class ModuleMissingError extends SerialockError {}

/** The lock was not granted within `wait`. */
export class LockTimeoutError extends SerialockError {}

/** A lock or a job's lease ended early, so another holder may have run meanwhile. */
export class LockLostError extends SerialockError {}
