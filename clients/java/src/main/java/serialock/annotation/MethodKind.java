package serialock.annotation;

import java.lang.reflect.Method;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Future;
import org.springframework.core.KotlinDetector;
import org.springframework.core.ReactiveAdapterRegistry;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.scheduling.annotation.Async;
import org.springframework.util.Assert;
import org.springframework.util.ClassUtils;

/** When the work of an advised method ends. Internal. */
public enum MethodKind {
  /** When the method returns. */
  BLOCKING,
  /** When the {@link CompletionStage} that it returns completes. */
  FUTURE,
  /** When a subscription to its result terminates. See {@link ReactiveMethod}. */
  REACTIVE;

  /** The work of these continues after the method returns, and they do not report its end. */
  private static final Set<String> UNOBSERVABLE_TYPES =
      Set.of(
          "java.util.concurrent.Callable",
          "kotlinx.coroutines.Job",
          "org.springframework.web.context.request.async.DeferredResult",
          "org.springframework.web.context.request.async.WebAsyncTask",
          "org.springframework.web.servlet.mvc.method.annotation.ResponseBodyEmitter",
          "org.springframework.web.servlet.mvc.method.annotation.SseEmitter",
          "org.springframework.web.servlet.mvc.method.annotation.StreamingResponseBody");

  /**
   * Classifies {@code method} of a bean of {@code type}.
   *
   * @throws IllegalArgumentException if the end of its work cannot be observed
   */
  public static MethodKind of(Class<?> type, Method method) {
    Class<?> result = method.getReturnType();
    if (result == CompletionStage.class || result == CompletableFuture.class) {
      return FUTURE;
    }
    // With @Async, the advice runs on the executor's thread, around all the work.
    if (result == Future.class
        && (AnnotatedElementUtils.hasAnnotation(method, Async.class)
            || AnnotatedElementUtils.hasAnnotation(type, Async.class))) {
      return BLOCKING;
    }
    Assert.isTrue(
        !Future.class.isAssignableFrom(result)
            && !CompletionStage.class.isAssignableFrom(result)
            && !UNOBSERVABLE_TYPES.contains(result.getName()),
        () ->
            "the work of a "
                + result.getName()
                + " continues after the method returns. Return a CompletableFuture, Mono or Flux");
    ReactiveAdapterRegistry adapters = ReactiveAdapterRegistry.getSharedInstance();
    if (KotlinDetector.isSuspendingFunction(method)
        || adapters.getAdapter(result) != null
        || result == java.util.concurrent.Flow.Publisher.class
        || result.getName().matches("kotlinx\\.coroutines\\.(flow\\.Flow|Deferred)")) {
      Assert.isTrue(
          ClassUtils.isPresent("reactor.core.publisher.Flux", MethodKind.class.getClassLoader()),
          "a reactive method needs reactor-core on the class path");
      Assert.isTrue(
          adapters.getAdapter(result) != null
              || KotlinDetector.isSuspendingFunction(method)
                  && ClassUtils.isPresent(
                      "kotlinx.coroutines.reactor.MonoKt", type.getClassLoader()),
          "a coroutine needs kotlinx-coroutines-reactor on the class path");
      return REACTIVE;
    }
    return BLOCKING;
  }
}
