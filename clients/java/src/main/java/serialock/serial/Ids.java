package serialock.serial;

import java.time.Instant;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;
import org.springframework.util.Assert;
import serialock.async.Futures;
import serialock.transport.Command;
import serialock.transport.Transport;

/** A source of time-ordered 64-bit IDs. It is immutable. */
public final class Ids {
  private final Transport transport;
  private final String key;
  private final @Nullable Long epochMs;

  /** Use {@code Serialock.ids}. */
  public Ids(Transport transport, String key, @Nullable Instant epoch) {
    this.transport = transport;
    this.key = key;
    this.epochMs = epoch == null ? null : epoch.toEpochMilli();
  }

  /** The same key with another epoch. Every user of a key must give the same one. */
  public Ids epoch(Instant epoch) {
    return new Ids(transport, key, epoch);
  }

  /** The next ID. */
  public long next() {
    return Futures.await(sendForId(createCommand("ID.NEXT")));
  }

  /** That many consecutive IDs. */
  public List<Long> next(int count) {
    return Futures.await(sendNext(count));
  }

  /** Like {@link #next()}, without blocking. */
  public CompletableFuture<Long> nextAsync() {
    return Futures.handOff(sendForId(createCommand("ID.NEXT")));
  }

  /** Like {@link #next(int)}, without blocking. */
  public CompletableFuture<List<Long>> nextAsync(int count) {
    return Futures.handOff(sendNext(count));
  }

  /** Returns a source that reserves {@code blockSize} IDs at a time, up to 100,000. */
  public BufferedIds buffered(int blockSize) {
    Assert.isTrue(blockSize > 0, () -> "blockSize must be positive, but is " + blockSize);
    return new BufferedIds(
        () -> sendForId(createCommand("ID.NEXT", "COUNT", blockSize, "RANGE")), blockSize);
  }

  /** Makes every later ID larger than this one. */
  public void seed(long used) {
    transport.call(createCommand("ID.SEED", used).deferrable());
  }

  private CompletableFuture<Long> sendForId(Command command) {
    return transport.send(command.deferrable()).thenApply(reply -> Long.valueOf(reply.getText()));
  }

  private CompletableFuture<List<Long>> sendNext(int count) {
    return transport
        .send(createCommand("ID.NEXT", "COUNT", count))
        .thenApply(reply -> reply.getTexts().stream().map(Long::valueOf).toList());
  }

  private Command createCommand(String name, Object... arguments) {
    return new Command(name, transport.toRedisKey(key)).with(arguments).option("EPOCH", epochMs);
  }
}
