package serialock.async;

import static java.util.concurrent.CompletableFuture.failedFuture;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.util.Arrays;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.function.Consumer;
import java.util.function.Function;
import serialock.error.SerialockException;

/**
 * Delivers internal futures to application code. Internal.
 *
 * <p>An internal future completes on an I/O thread, so its callbacks must not block. A blocking
 * method passes it to {@link #await}, and an asynchronous method passes it to {@link #handOff}.
 */
public final class Futures {
  /** Runs application code, which may block. */
  public static final Executor CALLBACK_EXECUTOR =
      Executors.newThreadPerTaskExecutor(Thread.ofVirtual().name("serialock-callback").factory());

  /** Lets an interrupted thread still make a call that the server answers at once. */
  private static final long INTERRUPT_GRACE_MS = 250;

  private static final Set<String> NON_BLOCKING_THREAD_TYPES =
      Set.of(
          "reactor.core.scheduler.NonBlocking", "io.netty.util.concurrent.FastThreadLocalThread");

  private static final ClassValue<Boolean> IS_NON_BLOCKING =
      new ClassValue<>() {
        @Override
        protected Boolean computeValue(Class<?> type) {
          return NON_BLOCKING_THREAD_TYPES.contains(type.getName())
              || type.getSuperclass() != null && get(type.getSuperclass())
              || Arrays.stream(type.getInterfaces()).anyMatch(this::get);
        }
      };

  private Futures() {}

  /** Blocks for the result. An interrupt cancels {@code future} and throws {@code Interrupted}. */
  public static <T> T await(CompletableFuture<T> future) {
    try {
      future.get();
    } catch (ExecutionException _) {
      // Thrown below.
    } catch (InterruptedException e) {
      var grace = new CompletableFuture<Void>();
      future.whenComplete((_, _) -> grace.complete(null));
      grace.completeOnTimeout(null, INTERRUPT_GRACE_MS, MILLISECONDS).join();
      Thread.currentThread().interrupt();
      if (future.cancel(true)) {
        throw new SerialockException.Interrupted(e);
      }
    }
    return awaitUninterruptibly(future);
  }

  /** Blocks for the result, and throws a failure unwrapped, with the caller's stack trace. */
  public static <T> T awaitUninterruptibly(CompletableFuture<T> future) {
    try {
      return future.join();
    } catch (CompletionException e) {
      if (e.getCause() instanceof SerialockException failure) {
        failure.fillInStackTrace();
      }
      throw e.getCause() instanceof RuntimeException failure ? failure : e;
    }
  }

  /** Returns a future that completes on a virtual thread. Cancelling it cancels {@code source}. */
  public static <T> CompletableFuture<T> handOff(CompletableFuture<T> source) {
    return handOff(source, value -> value, _ -> {});
  }

  /** The same for a resource: {@code onDiscard} gets a value that arrives after a cancellation. */
  public static <S, T> CompletableFuture<T> handOff(
      CompletableFuture<S> source, Function<S, T> mapper, Consumer<S> onDiscard) {
    var result = new CompletableFuture<T>();
    result.whenComplete((_, _) -> source.cancel(true));
    source.whenComplete((value, failure) ->
        CALLBACK_EXECUTOR.execute(() -> {
          if (failure != null) {
            result.completeExceptionally(unwrap(failure));
          } else if (!result.complete(mapper.apply(value))) {
            onDiscard.accept(value);
          }
        }));
    return result;
  }

  /** Handles a failure of {@code type} with code that may block, on a virtual thread. */
  public static <T, E extends Throwable> CompletableFuture<T> recover(
      CompletableFuture<T> source, Class<E> type, Function<E, T> recovery) {
    return source.exceptionallyCompose(failure ->
        type.isInstance(unwrap(failure))
            ? CompletableFuture.supplyAsync(
                () -> recovery.apply(type.cast(unwrap(failure))), CALLBACK_EXECUTOR)
            : failedFuture(failure));
  }

  /** Removes the wrapper that a dependent stage puts around a failure. */
  public static Throwable unwrap(Throwable failure) {
    return failure instanceof CompletionException && failure.getCause() != null
        ? failure.getCause()
        : failure;
  }

  /** Whether the current thread is an event loop of Netty or Reactor, which must not block. */
  public static boolean isOnEventLoop() {
    return IS_NON_BLOCKING.get(Thread.currentThread().getClass());
  }
}
