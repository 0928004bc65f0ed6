package serialock.transport;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.springframework.data.redis.connection.ClusterSlotHashUtil;

/**
 * Which primary has which slot. It reads CLUSTER SLOTS, which names nodes as ASK does: by address
 * or by hostname, as {@code cluster-preferred-endpoint-type} says.
 */
final class ClusterTopology {
  private static final int SLOT_COUNT = 16_384;

  /** How long a node may be silent before the next one is queried too. */
  private static final long QUERY_STAGGER_MS = 300;

  private final Driver driver;
  private final Executor executor;
  private volatile SlotMap slotMap = new SlotMap(new Node[SLOT_COUNT], Set.of(), Set.of());
  private CompletableFuture<?> refresh = completedFuture(null);

  private record SlotMap(@Nullable Node[] owners, Set<Node> primaries, Set<Node> allNodes) {}

  ClusterTopology(Driver driver, Executor executor) {
    this.driver = driver;
    this.executor = executor;
  }

  Set<Node> getPrimaries() {
    return slotMap.primaries;
  }

  CompletableFuture<Node> findOwner(byte[] key) {
    int slot = ClusterSlotHashUtil.calculateSlot(key);
    Node owner = slotMap.owners[slot];
    return owner != null ? completedFuture(owner) : refresh().thenApply(_ -> requireOwner(slot));
  }

  /** Returns a channel name in a slot of {@code node}, or null if it has no slot. */
  @Nullable String createChannelName(Node node, Supplier<String> names) {
    SlotMap current = slotMap;
    return !current.primaries.contains(node)
        ? null
        : Stream.generate(names)
            .filter(name -> node.equals(current.owners[ClusterSlotHashUtil.calculateSlot(name)]))
            .findFirst()
            .orElseThrow();
  }

  /** Starts a refresh of the slot map, unless one is running. */
  synchronized CompletableFuture<?> refresh() {
    if (refresh.isDone()) {
      refresh = CompletableFuture.runAsync(() -> slotMap = queryAnyNode(), executor);
    }
    return refresh;
  }

  private Node requireOwner(int slot) {
    Node owner = slotMap.owners[slot];
    if (owner == null) {
      throw new CallFailure("CLUSTERDOWN No node serves slot " + slot);
    }
    return owner;
  }

  /** The order is random, so that one node with an outdated view is not read every time. */
  private SlotMap queryAnyNode() {
    Set<Node> known = new HashSet<>(slotMap.allNodes);
    known.addAll(driver.getClusterSeeds());
    List<Node> candidates = new ArrayList<>(known);
    Collections.shuffle(candidates);
    var first = new CompletableFuture<SlotMap>();
    List<CompletableFuture<?>> queries = new ArrayList<>();
    for (int index = 0; index < candidates.size() && !first.isDone(); index++) {
      Node node = candidates.get(index);
      var query = CompletableFuture.runAsync(() -> first.complete(query(node)), executor);
      queries.add(query);
      query.exceptionally(_ -> null).completeOnTimeout(null, QUERY_STAGGER_MS, MILLISECONDS).join();
    }
    CompletableFuture.anyOf(
            first, CompletableFuture.allOf(queries.toArray(CompletableFuture<?>[]::new)))
        .join();
    return first.join();
  }

  private SlotMap query(Node node) {
    Driver.Sender sender = driver.connect(node, () -> {});
    try {
      var reply = new ReplyFuture();
      sender.send(new Driver.Request("CLUSTER", List.of("SLOTS".getBytes(UTF_8)), false, reply));
      return parseSlots(reply.withTimeout().join(), node);
    } finally {
      sender.close();
    }
  }

  /** Each range is its first slot, its last slot, its primary, and then its replicas. */
  private static SlotMap parseSlots(List<?> ranges, Node source) {
    if (ranges.isEmpty()) {
      throw new CallFailure("CLUSTERDOWN " + source + " knows no slot");
    }
    SlotMap map = new SlotMap(new Node[SLOT_COUNT], new LinkedHashSet<>(), new HashSet<>());
    for (Object item : ranges) {
      List<?> range = (List<?>) item;
      List<Node> nodes = range.stream().skip(2).map(node -> parseNode(node, source)).toList();
      Arrays.fill(map.owners, toInt(range.get(0)), toInt(range.get(1)) + 1, nodes.getFirst());
      map.primaries.add(nodes.getFirst());
      map.allNodes.addAll(nodes);
    }
    return map;
  }

  /** A missing host means the host that was queried. */
  private static Node parseNode(Object item, Node source) {
    List<?> fields = (List<?>) item;
    String host = fields.getFirst() instanceof byte[] bytes ? new String(bytes, UTF_8) : "";
    return new Node(host.isEmpty() ? source.host() : host, toInt(fields.get(1)));
  }

  private static int toInt(Object integer) {
    return ((Long) integer).intValue();
  }
}
