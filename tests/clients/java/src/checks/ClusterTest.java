package checks;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Function;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.springframework.data.redis.connection.ClusterSlotHashUtil;
import serialock.serial.Ids;
import serialock.stock.Sale;
import serialock.stock.StockOutcome;
import serialock.transport.Command;
import serialock.transport.Reply;

@Tag("cluster")
class ClusterTest {
  private static final int CALLERS = 32;

  /**
   * The slot is also that of the channel on which the node publishes this application's answers.
   */
  @Test
  void callsFollowTheirSlotDuringAndAfterItsMove() throws Exception {
    List<Function<Command, Reply>> primaries = App.getSerialock().getTransport().getPrimaries();
    Function<Command, Reply> source = primaries.getFirst();
    Function<Command, Reply> target = primaries.get(1);
    String key = "{" + call(source, "PUBSUB", "SHARDCHANNELS") + "}";
    int slot = ClusterSlotHashUtil.calculateSlot(key);
    Sale sale = App.getSerialock().sale(key);
    sale.set(2, Sale.Rules.SAME);
    String targetId = call(target, "CLUSTER", "MYID");

    call(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", call(source, "CLUSTER", "MYID"));
    call(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", targetId);
    String port = target.apply(new Command("CONFIG", "GET", "port")).getFields().get("port");
    Reply keys = source.apply(new Command("CLUSTER", "GETKEYSINSLOT", slot, 100));
    keys.items().forEach(each -> call(source, "MIGRATE", "127.0.0.1", port, each, 0, 60_000));
    assertThat(sale.reserve("ann", "asked", 1)).isEqualTo(StockOutcome.OK);

    AtomicBoolean isMoved = new AtomicBoolean();
    CountDownLatch busy = new CountDownLatch(CALLERS);
    Callable<Long> caller =
        () -> {
          Ids ids = App.getSerialock().ids(App.newKey());
          long id = ids.next();
          busy.countDown();
          while (!isMoved.get()) {
            id = ids.next();
          }
          return id;
        };
    final Future<List<Long>> traffic = App.runInThread(() -> App.runConcurrently(CALLERS, caller));
    try {
      busy.await();
      Stream.of(target, source)
          .forEach(node -> call(node, "CLUSTER", "SETSLOT", slot, "NODE", targetId));
    } finally {
      isMoved.set(true);
    }
    assertThat(traffic.get()).hasSize(CALLERS);
    assertThat(sale.reserve("bob", "moved", 1)).isEqualTo(StockOutcome.OK);
    assertThat(sale.reserve("eve", "late", 1)).isEqualTo(StockOutcome.SOLDOUT);
  }

  private static String call(Function<Command, Reply> node, String name, Object... arguments) {
    return node.apply(new Command(name, arguments)).getText();
  }
}
