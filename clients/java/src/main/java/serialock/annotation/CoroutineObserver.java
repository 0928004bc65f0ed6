package serialock.annotation;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import kotlin.Unit;
import kotlin.coroutines.AbstractCoroutineContextElement;
import kotlin.coroutines.Continuation;
import kotlin.coroutines.CoroutineContext;
import kotlinx.coroutines.Job;
import kotlinx.coroutines.ThreadContextElement;
import org.springframework.aop.ProxyMethodInvocation;

/**
 * Finds the coroutine that Spring starts for a suspending function. A cancelled coroutine runs
 * until its next suspension and through its {@code finally} blocks, and its Mono does not report
 * that end.
 */
final class CoroutineObserver extends AbstractCoroutineContextElement
    implements ThreadContextElement<Unit> {
  private final Consumer<CompletableFuture<?>> onStart;
  private final AtomicBoolean isStarted = new AtomicBoolean();

  /** Each observer has its own key, so that one for a job and one for a lock can coexist. */
  private CoroutineObserver(Consumer<CompletableFuture<?>> onStart) {
    super(new CoroutineContext.Key<CoroutineObserver>() {});
    this.onStart = onStart;
  }

  /** Makes {@code call} pass the end of its coroutine to {@code onStart}, before any of it runs. */
  static void attach(ProxyMethodInvocation call, Consumer<CompletableFuture<?>> onStart) {
    Object[] arguments = call.getArguments().clone();
    var caller = (Continuation<?>) arguments[arguments.length - 1];
    arguments[arguments.length - 1] =
        withContext(caller, caller.getContext().plus(new CoroutineObserver(onStart)));
    call.setArguments(arguments);
  }

  @Override
  public Unit updateThreadContext(CoroutineContext context) {
    if (!isStarted.getAndSet(true)) {
      var end = new CompletableFuture<Void>();
      onStart.accept(end);
      context
          .get(Job.Key)
          .invokeOnCompletion(_ -> {
            end.complete(null);
            return Unit.INSTANCE;
          });
    }
    return Unit.INSTANCE;
  }

  @Override
  public void restoreThreadContext(CoroutineContext context, Unit state) {}

  private static <T> Continuation<T> withContext(Continuation<T> caller, CoroutineContext context) {
    return new Continuation<>() {
      @Override
      public CoroutineContext getContext() {
        return context;
      }

      @Override
      public void resumeWith(Object result) {
        caller.resumeWith(result);
      }
    };
  }
}
