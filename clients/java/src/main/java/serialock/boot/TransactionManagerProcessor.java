package serialock.boot;

import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.transaction.ConfigurableTransactionManager;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionExecution;
import org.springframework.transaction.TransactionExecutionListener;
import serialock.lock.LockSynchronization;

/**
 * Makes a transaction that begins under a lock roll back if that lock is lost. Boot would add a
 * listener bean only to the transaction managers that it creates itself.
 */
final class TransactionManagerProcessor implements BeanPostProcessor {
  private static final TransactionExecutionListener LISTENER =
      new TransactionExecutionListener() {
        @Override
        public void afterBegin(TransactionExecution transaction, @Nullable Throwable failure) {
          if (failure == null) {
            LockSynchronization.joinHeldLocks();
          }
        }
      };

  @Override
  public Object postProcessBeforeInitialization(Object bean, String name) {
    if (bean instanceof PlatformTransactionManager
        && bean instanceof ConfigurableTransactionManager manager) {
      // The application may have set an immutable collection.
      List<TransactionExecutionListener> listeners =
          new ArrayList<>(manager.getTransactionExecutionListeners());
      listeners.add(LISTENER);
      manager.setTransactionExecutionListeners(listeners);
    }
    return bean;
  }
}
