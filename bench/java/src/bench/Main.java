package bench;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.BooleanSupplier;
import java.util.stream.Stream;

/**
 * Arguments: milliseconds a round, rounds, and the ports of a server alone, of a primary and of its
 * replica. Prints a line "result|job|library|replicas|threads|calls a second" for each round.
 */
public final class Main {
  private static final int[] THREADS = {1, 64};

  private Main() {}

  public static void main(String[] args) {
    try {
      long millis = Long.parseLong(args[0]);
      List<Integer> ports = Stream.of(args).skip(2).map(Integer::valueOf).toList();
      for (List<Integer> servers : List.of(ports.subList(0, 1), ports.subList(1, 3))) {
        int replicas = servers.size() - 1;
        Map<String, Workloads.Operation> all = Workloads.create(servers);
        // For the JIT compiler, which the second server then finds warm.
        for (Workloads.Operation operation : all.values()) {
          measureRate(operation, 8, replicas == 0 ? 4 * millis : millis / 4);
        }
        for (int round = 0; round < Integer.parseInt(args[1]); round++) {
          for (int threads : THREADS) {
            for (Map.Entry<String, Workloads.Operation> each : all.entrySet()) {
              long rate = measureRate(each.getValue(), threads, millis);
              System.out.println(
                  "result|" + each.getKey() + "|" + replicas + "|" + threads + "|" + rate);
            }
          }
        }
      }
      System.exit(0);
    } catch (ExecutionException | InterruptedException | RuntimeException e) {
      // The libraries' threads would keep the JVM alive.
      e.printStackTrace();
      System.exit(1);
    }
  }

  /** Counts only while all the threads are running. */
  private static long measureRate(Workloads.Operation operation, int threads, long millis)
      throws ExecutionException, InterruptedException {
    LongAdder calls = new LongAdder();
    AtomicBoolean isStopped = new AtomicBoolean();
    BooleanSupplier continues =
        () -> {
          calls.increment();
          return !isStopped.get();
        };
    List<Future<?>> workers = new ArrayList<>();
    for (int index = 0; index < threads; index++) {
      workers.add(operation.repeat(index, continues).toCompletableFuture());
    }
    Thread.sleep(millis / 10);
    long start = System.nanoTime();
    long before = calls.sum();
    Thread.sleep(millis);
    final long rate = Math.round((calls.sum() - before) * 1e9 / (System.nanoTime() - start));
    isStopped.set(true);
    for (Future<?> worker : workers) {
      worker.get();
    }

    return rate;
  }
}
