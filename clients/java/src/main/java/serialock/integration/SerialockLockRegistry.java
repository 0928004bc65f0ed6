package serialock.integration;

import java.util.concurrent.locks.Lock;
import org.springframework.integration.support.locks.LockRegistry;
import org.springframework.util.Assert;
import serialock.Serialock;

/** Spring Integration's registry of locks. It keeps no state, so its locks need no expiry. */
public final class SerialockLockRegistry implements LockRegistry {
  private final Serialock serialock;
  private final String registryKey;

  /** The key of each lock is {@code registryKey}, a colon, and the text of its lock key. */
  public SerialockLockRegistry(Serialock serialock, String registryKey) {
    this.serialock = serialock;
    this.registryKey = registryKey;
  }

  @Override
  public Lock obtain(Object lockKey) {
    Assert.notNull(lockKey, "lockKey is null");
    return serialock.lock(registryKey + ":" + lockKey).asJdkLock();
  }
}
