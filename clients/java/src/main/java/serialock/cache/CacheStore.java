package serialock.cache;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.util.ByteUtils;
import org.springframework.util.Assert;
import serialock.async.Futures;
import serialock.error.SerialockException;
import serialock.transport.Command;
import serialock.transport.Reply;
import serialock.transport.Transport;

/** The keys, values and commands of one cache. */
final class CacheStore {
  private static final Log LOG = LogFactory.getLog(CacheStore.class);
  private static final byte[] NULL = "\0serialock:null".getBytes(UTF_8);

  /** A long wait is sent as short ones, so that an outage during it is noticed soon. */
  private static final Duration WAIT_SLICE = Duration.ofMillis(500);

  private final String name;
  private final Transport transport;
  private final CacheSettings settings;
  private final RedisCacheConfiguration configuration;
  private final CacheKeys keys;
  private final String prefix;

  /**
   * What CACHE.GET found. With neither a value nor a token, another caller is still loading.
   *
   * @param value the stored bytes, on a hit
   * @param token the lease, if this caller is to load the value
   */
  record Lookup(byte @Nullable [] value, @Nullable String token) {
    static final Lookup PENDING = new Lookup(null, null);
  }

  CacheStore(
      String name,
      Transport transport,
      CacheSettings settings,
      RedisCacheConfiguration configuration) {
    this.name = name;
    this.transport = transport;
    this.settings = settings;
    this.configuration = configuration;
    this.keys = new CacheKeys(configuration.getConversionService());
    // Not Spring Data's "name::key": those keys hold strings, which these commands do not read.
    String suffix = name + "::";
    String custom = configuration.usePrefix() ? configuration.getKeyPrefixFor(name) : "";
    if (custom.endsWith(suffix)) {
      custom = custom.substring(0, custom.length() - suffix.length());
    }
    this.prefix = transport.toRedisKey(custom + "serialock:cache:" + suffix);
  }

  String toRedisKey(Object key) {
    return prefix + keys.encode(key);
  }

  byte[] serialize(@Nullable Object value) {
    Assert.isTrue(
        value != null || configuration.getAllowCacheNullValues(),
        () -> "The cache " + name + " does not allow null. Add unless=\"#result == null\"");
    return value == null
        ? NULL
        : ByteUtils.getBytes(configuration.getValueSerializationPair().write(value));
  }

  @Nullable Object deserialize(byte[] bytes) {
    return Arrays.equals(bytes, NULL)
        ? null
        : configuration.getValueSerializationPair().read(ByteBuffer.wrap(bytes));
  }

  /** Creates CACHE.FILL for the lease of {@code token}, or CACHE.SET if that is null. */
  Command createWrite(Object key, @Nullable Object value, byte[] bytes, @Nullable String token) {
    Duration configured = configuration.getTtlFunction().getTimeToLive(key, value);
    Command command =
        token == null
            ? new Command("CACHE.SET", toRedisKey(key))
            : new Command("CACHE.FILL", toRedisKey(key), token);
    return command
        .with(settings.getTtl(name, configured, value == null), bytes)
        .option("STALE", settings.stale());
  }

  Command createEviction(Object key) {
    return new Command("UNLINK", toRedisKey(key));
  }

  /** A cache is optional, so its calls fail as soon as the application's own Redis calls would. */
  CompletableFuture<Reply> send(Command command) {
    return transport.send(command.strictTimeout(transport.getCommandTimeout()));
  }

  CompletableFuture<byte @Nullable []> peek(Object key) {
    return send(new Command("CACHE.PEEK", toRedisKey(key))).thenApply(Reply::getBytes);
  }

  /** Gets the value or the lease, and waits at most {@code wait} for another caller's load. */
  CompletableFuture<Lookup> getOrLease(Object key, Duration wait) {
    var result = new CompletableFuture<Lookup>();
    long deadline = System.nanoTime() + wait.toNanos();
    pollEntry(toRedisKey(key), transport.createToken(), Duration.ZERO, deadline, result);
    return result;
  }

  /** Never fails: the caller has its value or its exception, and the lease expires anyway. */
  CompletableFuture<?> endLease(Command fillOrAbort) {
    return send(fillOrAbort)
        .exceptionally(failure -> {
          LOG.warn("Could not end a load of the cache " + name + ": " + Futures.unwrap(failure));
          return null;
        });
  }

  CompletableFuture<?> abortLease(Object key, String token) {
    return endLease(new Command("CACHE.ABORT", toRedisKey(key), token));
  }

  /** Blocks until every key is deleted. */
  void clear() {
    String pattern = prefix.replaceAll("[\\\\*?\\[\\]]", "\\\\$0") + "*";
    Duration timeout = transport.getCommandTimeout();
    for (Function<Command, Reply> primary : transport.getPrimaries(timeout)) {
      byte[] cursor = {'0'};
      do {
        Command scan = new Command("SCAN", cursor, "MATCH", pattern, "COUNT", 1000);
        Reply page = primary.apply(scan.strictTimeout(timeout));
        cursor = page.getBytes();
        // One command for each key, as a cluster refuses keys of several slots in one call.
        ((List<?>) page.items().get(1))
            .stream().map(key -> send(new Command("UNLINK", key))).toList().forEach(Futures::await);
      } while (cursor[0] != '0');
    }
  }

  private void pollEntry(
      String redisKey,
      String token,
      Duration wait,
      long deadline,
      CompletableFuture<Lookup> result) {
    send(new Command("CACHE.GET", redisKey, token, "LEASE", settings.lease()).waitFor(wait))
        .whenComplete((reply, failure) -> {
          if (failure == null) {
            boolean isDelivered =
                result.complete(new Lookup(reply.getBytes(), reply.isNil() ? token : null));
            if (!isDelivered && reply.isNil()) {
              endLease(new Command("CACHE.ABORT", redisKey, token));
            }
          } else if (!(Futures.unwrap(failure) instanceof SerialockException.Pending)) {
            result.completeExceptionally(failure);
          } else if (System.nanoTime() - deadline < 0 && !result.isDone()) {
            pollEntry(redisKey, token, WAIT_SLICE, deadline, result);
          } else {
            result.complete(Lookup.PENDING);
          }
        });
  }
}
