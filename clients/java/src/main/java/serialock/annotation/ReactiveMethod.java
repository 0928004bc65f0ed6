package serialock.annotation;

import static java.util.concurrent.CompletableFuture.completedFuture;

import java.lang.reflect.Method;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.BiFunction;
import java.util.function.Function;
import org.aopalliance.intercept.MethodInvocation;
import org.jspecify.annotations.Nullable;
import org.reactivestreams.Publisher;
import org.springframework.aop.ProxyMethodInvocation;
import org.springframework.core.KotlinDetector;
import org.springframework.core.MethodParameter;
import org.springframework.core.ReactiveAdapter;
import org.springframework.core.ReactiveAdapterRegistry;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/**
 * An advised method that does its work when its result is subscribed to: one that returns a
 * reactive type, or a Kotlin suspending function. Reactor is optional, so only a {@link
 * MethodKind#REACTIVE} method may load this class. Internal.
 */
public final class ReactiveMethod {
  private static final ReactiveAdapterRegistry ADAPTERS =
      ReactiveAdapterRegistry.getSharedInstance();

  private final ReactiveAdapter adapter;
  private final boolean isSuspending;

  /** Spring's proxies pass a suspending function's result as a Mono, or as a Flux for a Flow. */
  public ReactiveMethod(Method method) {
    Class<?> type = method.getReturnType();
    this.isSuspending = KotlinDetector.isSuspendingFunction(method);
    if (isSuspending) {
      String declared = new MethodParameter(method, -1).getParameterType().getName();
      type = declared.equals("kotlinx.coroutines.flow.Flow") ? Flux.class : Mono.class;
    }
    this.adapter = ADAPTERS.getAdapter(type);
  }

  /** Converts {@code results} to what the advice must return. */
  public Object toReturnValue(Flux<Object> results) {
    // A Mono would cancel its source at the first value, before the source has cleaned up.
    return adapter.fromPublisher(adapter.isMultiValue() ? results : results.singleOrEmpty());
  }

  /** Returns a result that fails with {@code failure}. */
  public Object toFailure(Throwable failure) {
    return toReturnValue(Flux.error(failure));
  }

  /**
   * Calls the method for each subscription. {@code value} is bound to {@code current} while the
   * method is called and subscribed to, and is in Reactor's context under {@code contextKey}.
   */
  public <T> Flux<Object> invoke(
      MethodInvocation call, ScopedValue<T> current, Class<T> contextKey, T value) {
    Flux<Object> results =
        Flux.deferContextual(context -> {
          try {
            var clone = (ProxyMethodInvocation) ((ProxyMethodInvocation) call).invocableClone();
            if (isSuspending && context.hasKey(ResourceScope.class)) {
              ResourceScope<?> scope = context.get(ResourceScope.class);
              CoroutineObserver.attach(clone, end -> scope.coroutineEnd = end);
            }
            return adapter.toPublisher(clone.proceed());
          } catch (Throwable e) {
            return Flux.error(e);
          }
        });
    return Flux.<Object>from(subscriber ->
            ScopedValue.where(current, value).run(() -> results.subscribe(subscriber)))
        .contextWrite(context -> context.put(contextKey, value));
  }

  /**
   * Runs {@code work} for one subscriber once {@code acquisition} completes. {@code release} is
   * called once, with whether the work succeeded, and ends before the subscriber sees the end.
   * Unlike {@code Flux.usingWhen}, a cancellation waits for work that is running synchronously, and
   * for a coroutine.
   */
  public static <R> Flux<Object> using(
      CompletableFuture<R> acquisition,
      Function<R, Flux<Object>> work,
      BiFunction<R, Boolean, CompletableFuture<?>> release) {
    var scope = new ResourceScope<>(acquisition, release);
    return Mono.fromFuture(acquisition, true)
        .flatMapMany(resource -> scope.guard(Flux.defer(() -> work.apply(resource))))
        .onErrorResume(e -> scope.awaitEnd(false).onErrorComplete().then(Mono.error(e)))
        .concatWith(scope.awaitEnd(true))
        .doFinally(_ -> scope.end(false));
  }

  private static final class ResourceScope<R> {
    private final CompletableFuture<R> acquisition;
    private final BiFunction<R, Boolean, CompletableFuture<?>> release;
    private final AtomicBoolean mayStart = new AtomicBoolean(true);
    private final CompletableFuture<Void> subscribed = new CompletableFuture<>();
    private volatile CompletableFuture<?> coroutineEnd = completedFuture(null);
    private @Nullable CompletableFuture<?> ended;

    ResourceScope(
        CompletableFuture<R> acquisition, BiFunction<R, Boolean, CompletableFuture<?>> release) {
      this.acquisition = acquisition;
      this.release = release;
    }

    Publisher<Object> guard(Flux<Object> work) {
      return subscriber -> {
        if (mayStart.getAndSet(false)) {
          try {
            work.contextWrite(context -> context.put(ResourceScope.class, this))
                .subscribe(subscriber);
          } finally {
            subscribed.complete(null);
          }
        }
      };
    }

    Mono<Object> awaitEnd(boolean isSuccess) {
      return Mono.fromFuture(() -> end(isSuccess), true).then(Mono.empty());
    }

    synchronized CompletableFuture<?> end(boolean isSuccess) {
      if (ended == null) {
        if (mayStart.getAndSet(false)) {
          subscribed.complete(null);
        }
        acquisition.cancel(true);
        ended =
            acquisition.isCompletedExceptionally()
                ? completedFuture(null)
                : subscribed
                    .thenCompose(_ -> coroutineEnd)
                    .thenCompose(_ -> release.apply(acquisition.join(), isSuccess));
      }
      return ended;
    }
  }
}
