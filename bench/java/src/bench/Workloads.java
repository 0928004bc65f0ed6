package bench;

import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CompletionStage;
import java.util.function.BooleanSupplier;
import java.util.function.IntFunction;
import java.util.function.Supplier;
import me.ahoo.cosid.segment.DefaultSegmentId;
import me.ahoo.cosid.segment.IdSegmentDistributor;
import me.ahoo.cosid.segment.SegmentChainId;
import me.ahoo.cosid.spring.redis.RedisCommandTimeout;
import me.ahoo.cosid.spring.redis.RedisReplicaWait;
import me.ahoo.cosid.spring.redis.SpringRedisIdSegmentDistributor;
import org.redisson.api.RFencedLock;
import org.redisson.api.RLock;
import org.redisson.api.RSemaphore;
import org.redisson.api.RedissonClient;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.core.StringRedisTemplate;
import serialock.Serialock;
import serialock.lock.HeldLock;
import serialock.serial.BufferedIds;
import serialock.serial.Ids;

/** Each library on its defaults, connected to one primary. */
final class Workloads {
  private static final Duration WAIT = Duration.ofSeconds(60);
  private static final int PERMITS = 8;

  /** One caller, which repeats a cycle or an ID for as long as {@code continues} is true. */
  interface Operation {
    CompletionStage<?> repeat(int callerIndex, BooleanSupplier continues);
  }

  private interface BlockingCall {
    void run(int callerIndex) throws InterruptedException;
  }

  private Workloads() {}

  /** By "job|library". The ports are a primary's, and its replica's if it has one. */
  static Map<String, Operation> create(List<Integer> ports) {
    LettuceConnectionFactory factory = Libraries.lettuce(ports.getFirst());
    Serialock serialock = Libraries.serialock(factory);
    Map<String, Operation> all = new LinkedHashMap<>();
    addBlocking(
        all, "own|serialock", index -> serialock.lock("own:" + index).acquire(WAIT).close());
    addBlocking(all, "fair|serialock", index -> serialock.lock("one").acquire(WAIT).close());
    addBlocking(
        all,
        "semaphore|serialock",
        index -> serialock.lock("permits").permits(PERMITS).acquire(WAIT).close());

    addAsync(
        all,
        "async|serialock",
        index ->
            serialock.lock("own:" + index).acquireAsync(WAIT).thenCompose(HeldLock::closeAsync));

    int replicas = ports.size() - 1;
    addLocks(all, Libraries.redisson(ports), "");
    if (replicas > 0) {
      addLocks(all, Libraries.redisson(ports.subList(0, 1)), ", single-server mode");
    }

    Ids ids = serialock.ids("ids");
    StringRedisTemplate redis = new StringRedisTemplate(factory);
    RedisReplicaWait wait =
        replicas == 0
            ? RedisReplicaWait.NONE
            : RedisReplicaWait.of(replicas, Duration.ofSeconds(1));
    // With its default timeout, CosId refuses calls when 64 threads make them at once.
    RedisCommandTimeout timeout = RedisCommandTimeout.NONE;
    IdSegmentDistributor single =
        new SpringRedisIdSegmentDistributor("bench", "single", 0, 1, redis, timeout, wait);
    DefaultSegmentId strict = new DefaultSegmentId(single);
    final SegmentChainId chain =
        new SegmentChainId(new SpringRedisIdSegmentDistributor("bench", "chain", redis));
    addAsync(all, "async-id|serialock", _ -> ids.nextAsync());
    addBlocking(all, "id|serialock", index -> ids.next());
    addBlocking(all, "id|CosId, step 1", index -> strict.generate());
    addBlocking(all, "id|CosId's distributor, step 1", index -> single.nextMaxId());
    BufferedIds buffered = serialock.ids("buffered").buffered(100_000);
    addBlocking(all, "buffered-id|serialock", index -> buffered.next());
    addBlocking(all, "buffered-id|CosId, segment chain", index -> chain.generate());
    return all;
  }

  private static void addLocks(Map<String, Operation> all, RedissonClient redisson, String mode) {
    addBlocking(
        all,
        "own|Redisson RLock" + mode,
        index -> lockAndUnlock(redisson.getLock("plain:" + index)));
    addBlocking(
        all,
        "own|Redisson RFencedLock" + mode,
        index -> {
          RFencedLock lock = redisson.getFencedLock("fenced:" + index);
          lock.lockAndGetToken();
          lock.unlock();
        });
    addBlocking(
        all,
        "fair|Redisson fair lock" + mode,
        index -> lockAndUnlock(redisson.getFairLock("fair")));
    addAsync(
        all,
        "async|Redisson RLock" + mode,
        index -> {
          RLock lock = redisson.getLock("plain:" + index);
          return lock.lockAsync(index).thenCompose(_ -> lock.unlockAsync(index));
        });
    RSemaphore semaphore = redisson.getSemaphore("semaphore");
    semaphore.trySetPermits(PERMITS);
    addBlocking(
        all,
        "semaphore|Redisson RSemaphore" + mode,
        index -> {
          semaphore.acquire();
          semaphore.release();
        });
  }

  /** Each caller is a platform thread. */
  private static void addBlocking(Map<String, Operation> all, String name, BlockingCall call) {
    all.put(
        name,
        (index, continues) ->
            CompletableFuture.runAsync(
                () -> {
                  try {
                    do {
                      call.run(index);
                    } while (continues.getAsBoolean());
                  } catch (InterruptedException e) {
                    throw new CompletionException(e);
                  }
                },
                Thread.ofPlatform()::start));
  }

  /** Each caller is a chain of calls, in which the completion of one starts the next. */
  private static void addAsync(
      Map<String, Operation> all, String name, IntFunction<CompletionStage<?>> call) {
    all.put(
        name,
        (index, continues) -> {
          var end = new CompletableFuture<Void>();
          repeatAsync(() -> call.apply(index), continues, end);
          return end;
        });
  }

  private static void repeatAsync(
      Supplier<CompletionStage<?>> call, BooleanSupplier continues, CompletableFuture<Void> end) {
    call.get()
        .whenComplete((_, failure) -> {
          if (failure != null) {
            end.completeExceptionally(failure);
          } else if (continues.getAsBoolean()) {
            repeatAsync(call, continues, end);
          } else {
            end.complete(null);
          }
        });
  }

  private static void lockAndUnlock(RLock lock) {
    lock.lock();
    lock.unlock();
  }
}
