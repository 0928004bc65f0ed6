package serialock.lock;

import java.util.List;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import serialock.async.Futures;

/** Ties locks to the transaction of the current thread. Internal. */
public final class LockSynchronization implements TransactionSynchronization {
  private final TransactionLocks locks = new TransactionLocks(LockOwner.ofCurrentThread());

  private LockSynchronization() {}

  /** Makes a transaction that has just begun depend on the locks that its thread already holds. */
  public static void joinHeldLocks() {
    joinTransaction(LockOwner.ofCurrentThread().getEntries());
  }

  /** Keeps {@code entries} until the current transaction completes, if there is one. */
  static void joinTransaction(List<LockEntry> entries) {
    if (entries.isEmpty()
        || !TransactionSynchronizationManager.isSynchronizationActive()
        || !TransactionSynchronizationManager.isActualTransactionActive()) {
      return;
    }
    for (var registered : TransactionSynchronizationManager.getSynchronizations()) {
      if (registered instanceof LockSynchronization existing) {
        existing.locks.addAll(entries);
        return;
      }
    }
    var created = new LockSynchronization();
    TransactionSynchronizationManager.registerSynchronization(created);
    created.locks.addAll(entries);
  }

  @Override
  public void beforeCommit(boolean isReadOnly) {
    Futures.awaitUninterruptibly(locks.verify());
  }

  @Override
  public void afterCompletion(int status) {
    Futures.awaitUninterruptibly(locks.release());
  }
}
