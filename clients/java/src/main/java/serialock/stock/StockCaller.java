package serialock.stock;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import java.util.stream.Gatherers;
import org.jspecify.annotations.Nullable;
import org.springframework.util.Assert;
import serialock.async.Futures;
import serialock.error.SerialockException;
import serialock.transport.Command;
import serialock.transport.Reply;
import serialock.transport.Transport;

/** Sends the calls of a sale or a cart, and recovers its sales when the server is in doubt. */
final class StockCaller {
  private static final int SEED_BATCH_SIZE = 1000;

  /** A recovery starts again if the doubt changes during it, as after another crash. */
  private static final int MAX_RECOVERIES = 3;

  final Transport transport;
  private final List<String> names;
  private final @Nullable Function<String, SaleSnapshot> snapshots;
  private final long margin;
  private final ReentrantLock recoveryLock = new ReentrantLock();

  /** {@code names} are the sales, without the key prefix. */
  StockCaller(Transport transport, List<String> names) {
    this(transport, names, null, 0);
  }

  private StockCaller(
      Transport transport,
      List<String> names,
      @Nullable Function<String, SaleSnapshot> snapshots,
      long margin) {
    this.transport = transport;
    this.names = names;
    this.snapshots = snapshots;
    this.margin = margin;
  }

  StockCaller withRecovery(Function<String, SaleSnapshot> snapshots, long margin) {
    Assert.isTrue(margin >= 0, () -> "margin must not be negative, but is " + margin);
    return new StockCaller(transport, names, snapshots, margin);
  }

  /** Blocks. A recovery queries the database on the caller's thread. */
  Reply call(Command command) {
    try {
      return transport.call(command);
    } catch (SerialockException.Unsure e) {
      return recoverAndRetry(command, e);
    }
  }

  <T> CompletableFuture<T> callAsync(Command command, Function<Reply, T> decoder) {
    return Futures.handOff(
        Futures.recover(
                transport.send(command),
                SerialockException.Unsure.class,
                e -> recoverAndRetry(command, e))
            .thenApply(decoder));
  }

  /**
   * Sends STOCK.SET for the only sale. A recovery applies {@code total} and {@code rules} itself,
   * because a STOCK.SET after it would release its margin.
   */
  void setTotal(long total, Sale.Rules rules) {
    String name = names.getFirst();
    Command set = rules.appendTo(new Command("STOCK.SET", transport.toRedisKey(name), total));
    UnaryOperator<SaleSnapshot> override =
        stored -> new SaleSnapshot(total, stored.rules().withAll(rules), stored.orders());
    try {
      transport.call(set.deferrable());
    } catch (SerialockException.Unsure e) {
      retryWhileUnsure(e, () -> recoverIfInDoubt(name, override) ? null : transport.call(set));
    }
  }

  private Reply recoverAndRetry(Command command, SerialockException.Unsure refusal) {
    return retryWhileUnsure(
        refusal,
        () -> {
          names.forEach(name -> recoverIfInDoubt(name, UnaryOperator.identity()));
          return transport.call(command);
        });
  }

  private <T> T retryWhileUnsure(SerialockException.Unsure refusal, Supplier<T> recovery) {
    for (int count = 0; snapshots != null && count < MAX_RECOVERIES; count++) {
      try {
        return recovery.get();
      } catch (SerialockException.Unsure e) {
        refusal = e;
      }
    }
    throw refusal;
  }

  /**
   * Returns false if the sale is not in doubt. Other nodes may do the same at once: the lock only
   * spares the database repeated queries.
   */
  private boolean recoverIfInDoubt(String name, UnaryOperator<SaleSnapshot> override) {
    String key = transport.toRedisKey(name);
    recoveryLock.lock();
    try {
      // Before the query: RESUME must not end a later doubt with an earlier snapshot.
      String doubt = transport.call(new Command("STOCK.INFO", key)).getFields().get("doubt");
      if (doubt == null) {
        return false;
      }
      SaleSnapshot snapshot = override.apply(snapshots.apply(name));
      snapshot.orders().stream()
          .gather(Gatherers.windowFixed(SEED_BATCH_SIZE))
          .forEach(batch ->
              batch.stream().map(order -> sendSeed(key, order)).toList().forEach(Futures::await));
      Command resume = new Command("STOCK.RESUME", key, doubt, snapshot.total(), "MARGIN", margin);
      transport.call(snapshot.rules().appendTo(resume).deferrable());
      return true;
    } finally {
      recoveryLock.unlock();
    }
  }

  private CompletableFuture<Reply> sendSeed(String key, SaleSnapshot.Order order) {
    Command seed =
        new Command("STOCK.SEED", key, order.buyer(), order.name(), "QTY", order.quantity());
    return transport.send((order.isPaid() ? seed : seed.with("HELD")).deferrable());
  }
}
