package bench;

import java.util.List;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.core.env.StandardEnvironment;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import serialock.Serialock;
import serialock.SerialockProperties;

/** Connects each library, on its defaults. */
final class Libraries {
  private static final String HOST = "127.0.0.1";

  private Libraries() {}

  static LettuceConnectionFactory lettuce(int port) {
    LettuceConnectionFactory factory = new LettuceConnectionFactory(HOST, port);
    factory.start();
    return factory;
  }

  static Serialock serialock(LettuceConnectionFactory factory) {
    Binder settings = Binder.get(new StandardEnvironment());
    return new Serialock(factory, settings.bindOrCreate("serialock", SerialockProperties.class));
  }

  /** In every mode but the one for a single server, Redisson sends WAIT after a lock's script. */
  static RedissonClient redisson(List<Integer> ports) {
    List<String> addresses = ports.stream().map(port -> "redis://" + HOST + ":" + port).toList();
    Config config = new Config();
    if (addresses.size() == 1) {
      config.useSingleServer().setAddress(addresses.getFirst());
    } else {
      config
          .useMasterSlaveServers()
          .setMasterAddress(addresses.getFirst())
          .addSlaveAddress(addresses.get(1));
    }
    return Redisson.create(config);
  }
}
