package serialock.transport;

import java.util.List;
import org.jspecify.annotations.Nullable;
import org.springframework.data.redis.connection.RedisClusterConfiguration;

/** The address of a node in a cluster. */
record Node(String host, int port) {
  /** Outside a cluster: the one primary, which the driver finds. */
  static final Node ONLY = new Node("", 0);

  static List<Node> listSeeds(@Nullable RedisClusterConfiguration cluster) {
    return cluster == null
        ? List.of()
        : cluster.getClusterNodes().stream()
            .map(seed -> new Node(seed.getHost(), seed.getPort()))
            .toList();
  }
}
