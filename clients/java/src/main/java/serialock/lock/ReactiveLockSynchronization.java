package serialock.lock;

import java.util.List;
import java.util.Optional;
import org.springframework.transaction.NoTransactionException;
import org.springframework.transaction.reactive.TransactionSynchronization;
import org.springframework.transaction.reactive.TransactionSynchronizationManager;
import reactor.core.publisher.Mono;
import serialock.async.Futures;

/** Ties locks to the reactive transaction in Reactor's context. */
record ReactiveLockSynchronization(TransactionLocks locks) implements TransactionSynchronization {
  /** Emits the locks of the subscriber's transaction, or an empty Optional if it has none. */
  static Mono<Optional<TransactionLocks>> findTransactionLocks() {
    return TransactionSynchronizationManager.forCurrentTransaction()
        .onErrorComplete(NoTransactionException.class)
        .filter(manager -> manager.isSynchronizationActive() && manager.isActualTransactionActive())
        .map(ReactiveLockSynchronization::getOrRegister)
        .singleOptional();
  }

  /** Synchronized, since several subscribers of one transaction may run at once. */
  private static synchronized TransactionLocks getOrRegister(
      TransactionSynchronizationManager manager) {
    for (TransactionSynchronization registered : manager.getSynchronizations()) {
      if (registered instanceof ReactiveLockSynchronization(TransactionLocks existing)) {
        return existing;
      }
    }
    var created = new TransactionLocks(LockOwner.createAsync(List.of()));
    manager.registerSynchronization(new ReactiveLockSynchronization(created));
    return created;
  }

  @Override
  public Mono<Void> beforeCommit(boolean isReadOnly) {
    return Mono.fromFuture(() -> Futures.handOff(locks.verify()));
  }

  @Override
  public Mono<Void> afterCompletion(int status) {
    return Mono.fromFuture(() -> Futures.handOff(locks.release()));
  }
}
