package serialock.async;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import org.jspecify.annotations.Nullable;

/** A future whose cancellation also cancels the stage that it was derived from. Internal. */
public class CallFuture<T> extends CompletableFuture<T> {
  private final @Nullable Future<?> upstream;

  /** Creates the first stage of a chain. */
  protected CallFuture() {
    this(null);
  }

  private CallFuture(@Nullable Future<?> upstream) {
    this.upstream = upstream;
  }

  @Override
  public <U> CompletableFuture<U> newIncompleteFuture() {
    return new CallFuture<>(this);
  }

  @Override
  public boolean cancel(boolean mayInterrupt) {
    boolean isCancelled = super.cancel(mayInterrupt);
    if (isCancelled && upstream != null) {
      upstream.cancel(mayInterrupt);
    }
    return isCancelled;
  }
}
