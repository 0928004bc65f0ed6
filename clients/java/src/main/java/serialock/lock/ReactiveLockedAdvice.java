package serialock.lock;

import static java.util.concurrent.CompletableFuture.completedFuture;

import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Sinks;
import reactor.util.context.ContextView;
import serialock.annotation.ReactiveMethod;
import serialock.async.Futures;

/** What {@link Locked} does around a reactive method: each subscription holds the lock. */
final class ReactiveLockedAdvice implements MethodInterceptor {
  private final ReactiveMethod method;
  private final LockedAttribute attribute;

  ReactiveLockedAdvice(Method method, LockedAttribute attribute) {
    this.method = new ReactiveMethod(method);
    this.attribute = attribute;
  }

  @Override
  public Object invoke(MethodInvocation call) {
    return method.toReturnValue(
        Flux.deferContextual(context ->
            ReactiveLockSynchronization.findTransactionLocks()
                .flatMapMany(transaction -> runUnderLock(call, context, transaction))));
  }

  private Flux<Object> runUnderLock(
      MethodInvocation call, ContextView context, Optional<TransactionLocks> transaction) {
    Lock lock = attribute.createLock(call);
    List<LockOwner> parents = new ArrayList<>();
    context.<LockOwner>getOrEmpty(LockOwner.class).ifPresent(parents::add);
    transaction.ifPresent(locks -> parents.add(locks.owner));
    LockOwner owner = LockOwner.createAsync(parents);
    var workEnd = new CompletableFuture<Void>();
    CompletableFuture<?> predecessor =
        parents.isEmpty()
            ? completedFuture(null)
            : parents.getFirst().enqueueAsyncWork(lock, workEnd);
    CompletableFuture<HeldLock> acquisition =
        lock.acquireAsync(attribute.getWait(), owner, predecessor);
    acquisition.exceptionally(_ -> {
      workEnd.complete(null);
      return null;
    });
    return ReactiveMethod.using(
        acquisition,
        held -> {
          transaction.ifPresent(locks -> locks.addAll(held.getEntries()));
          // The loss cancels the work, and closing the handle then reports LockLost.
          Sinks.One<Boolean> loss = Sinks.one();
          held.onLost(() -> loss.tryEmitValue(true));
          return method
              .invoke(call, HeldLock.CURRENT, HeldLock.class, held)
              .contextWrite(inner -> inner.put(LockOwner.class, owner))
              .takeUntilOther(loss.asMono());
        },
        (held, _) ->
            Futures.handOff(held.release()).whenComplete((_, _) -> workEnd.complete(null)));
  }
}
