package serialock.transport;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.util.List;
import java.util.concurrent.CompletableFuture;

/** The reply to a request that the transport sends for itself, outside the retry loop. */
final class ReplyFuture extends CompletableFuture<List<?>> implements Driver.ReplyHandler {
  @Override
  public void onReply(List<?> items) {
    complete(items);
  }

  @Override
  public void onFailure(CallFailure failure) {
    completeExceptionally(failure);
  }

  CompletableFuture<List<?>> withTimeout() {
    return orTimeout(NodeConnection.REPLY_TIMEOUT.toMillis(), MILLISECONDS);
  }
}
