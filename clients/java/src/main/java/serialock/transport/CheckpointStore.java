package serialock.transport;

import static java.util.concurrent.CompletableFuture.completedFuture;

import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.SequencedMap;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Supplier;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

/**
 * The latest reply of SERIALOCK.VERIFY from each primary. A server that is shown a checkpoint which
 * its ledger does not cover enters doubt, so a restored or lost directory repeats no grant.
 */
final class CheckpointStore {
  private static final Log LOG = LogFactory.getLog(CheckpointStore.class);
  private static final int MAX_FORMER_PRIMARIES = 8;

  /**
   * After these errors, the server has compared the checkpoint, or never will. After any other,
   * such as LOADING or READONLY, it may later grant on this connection without the comparison.
   */
  private static final Pattern FINAL_ERRORS =
      Pattern.compile("(ERR|NOPERM|IOERR|NOREPLICAS(?! Not enough good))\\b");

  private final Supplier<Set<Node>> primaries;

  /** In the order of their last update. */
  private final SequencedMap<Node, byte[]> checkpoints = new LinkedHashMap<>();

  private final AtomicBoolean hasWarned = new AtomicBoolean();

  CheckpointStore(Supplier<Set<Node>> primaries) {
    this.primaries = primaries;
  }

  /** Fails unless {@code node} has seen all checkpoints that it may have to cover. */
  CompletableFuture<?> present(Node node, Driver.Sender sender) {
    CompletableFuture<?> presentation = completedFuture(null);
    for (byte[] checkpoint : getCheckpointsFor(node)) {
      presentation = presentation.thenCompose(_ -> verify(sender, List.of(checkpoint)));
    }
    return presentation;
  }

  /** Blocks to replace the checkpoint of {@code node} with one that covers its recent grants. */
  void refresh(Node node, Driver.Sender sender) {
    List<byte[]> arguments;
    synchronized (this) {
      arguments = Stream.ofNullable(checkpoints.get(node)).toList();
    }
    Optional<byte[]> next = verify(sender, arguments).join();
    synchronized (this) {
      next.ifPresent(checkpoint -> checkpoints.putLast(node, checkpoint));
    }
  }

  /** Its own, and those of former primaries: after a failover, it may be the successor of one. */
  private synchronized List<byte[]> getCheckpointsFor(Node node) {
    Set<Node> current = primaries.get();
    List<Node> issuers = new ArrayList<>(checkpoints.keySet());
    issuers.removeIf(issuer -> issuer.equals(node) || current.contains(issuer));
    while (issuers.size() > MAX_FORMER_PRIMARIES) {
      checkpoints.remove(issuers.removeFirst());
    }
    issuers.add(node);
    return issuers.stream().map(checkpoints::get).filter(Objects::nonNull).toList();
  }

  private CompletableFuture<Optional<byte[]>> verify(Driver.Sender sender, List<byte[]> arguments) {
    var reply = new ReplyFuture();
    sender.send(new Driver.Request("SERIALOCK.VERIFY", arguments, false, reply));
    return reply
        .withTimeout()
        .thenApply(items -> Optional.of((byte[]) items.getFirst()))
        .exceptionally(failure -> ignoreFinalError(CallFailure.of(failure)));
  }

  private Optional<byte[]> ignoreFinalError(CallFailure failure) {
    if (!FINAL_ERRORS.matcher(failure.getMessage()).lookingAt()) {
      throw failure;
    }
    if (Set.of("ERR", "NOPERM").contains(failure.getCode()) && !hasWarned.getAndSet(true)) {
      LOG.warn(
          "Redis refuses SERIALOCK.VERIFY, so it cannot detect a restored or lost directory: "
              + failure.getMessage());
    }
    return Optional.empty();
  }
}
