package serialock.lock;

import java.lang.reflect.Method;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Function;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.jspecify.annotations.Nullable;
import serialock.annotation.AnnotationValues;
import serialock.annotation.MethodKind;
import serialock.annotation.PassThroughAdvice;
import serialock.async.Futures;

/** What {@link Locked} does around one method. Internal. */
public final class LockedAdvice implements MethodInterceptor {
  private final LockedAttribute attribute;
  private final boolean mayReturnFuture;

  private LockedAdvice(Method method, LockedAttribute attribute) {
    this.attribute = attribute;
    this.mayReturnFuture = method.getReturnType().isAssignableFrom(CompletableFuture.class);
  }

  /** Reads the annotation now, so that a mistake in it fails at start-up. */
  public static MethodInterceptor create(
      Class<?> type,
      Method method,
      Locked annotation,
      AnnotationValues values,
      Function<List<String>, Lock> lockFactory) {
    var attribute = new LockedAttribute(method, annotation, values, lockFactory);
    return MethodKind.of(type, method) == MethodKind.REACTIVE
        ? new ReactiveLockedAdvice(method, attribute)
        : new LockedAdvice(method, attribute);
  }

  /** Takes no lock. The method sees the lock of {@link TestLocks}, or one with the fence 0. */
  public static MethodInterceptor createPassThrough(Class<?> type, Method method) {
    return new PassThroughAdvice<>(
        type, method, HeldLock.CURRENT, HeldLock.class, () -> HeldLock.createStub(0));
  }

  /** The method runs on the caller's thread, which has its transaction and security context. */
  @Override
  public @Nullable Object invoke(MethodInvocation call) throws Throwable {
    Lock lock = attribute.createLock(call);
    HeldLock held = lock.acquire(attribute.getWait());
    Object result;
    try {
      result = ScopedValue.where(HeldLock.CURRENT, held).call(call::proceed);
    } catch (Throwable failure) {
      try (held) {
        throw failure;
      }
    }
    if (mayReturnFuture && result instanceof CompletionStage<?> work) {
      return closeAfter(work, lock, held);
    }
    held.close();
    return result;
  }

  /** Cancelling a future does not stop its work, so the caller's cancellation releases nothing. */
  private static CompletableFuture<Object> closeAfter(
      CompletionStage<?> work, Lock lock, HeldLock held) {
    var result = new CompletableFuture<Object>();
    var workEnd = new CompletableFuture<Void>();
    held.detachFromOwner();
    LockOwner.ofCurrentThread().enqueueAsyncWork(lock, workEnd);
    Thread caller = Thread.currentThread();
    var isReturned = new AtomicBoolean();
    work.whenComplete((value, failure) -> {
      // A future that is already complete must still be so when the caller gets it.
      boolean isInline = Thread.currentThread() == caller && !isReturned.get();
      (isInline ? held.release() : held.closeAsync())
          .handle((_, loss) -> {
            workEnd.complete(null);
            return failure == null && loss == null
                ? result.complete(value)
                : result.completeExceptionally(Futures.unwrap(failure == null ? loss : failure));
          });
      if (isInline) {
        result.exceptionally(_ -> null).join();
      }
    });
    isReturned.set(true);
    return result;
  }
}
