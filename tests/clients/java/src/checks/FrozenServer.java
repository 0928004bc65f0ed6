package checks;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.locks.LockSupport;
import redis.clients.jedis.Jedis;

/** A server of this test run that is stopped by SIGSTOP, until this is closed. */
record FrozenServer(String processId) implements AutoCloseable {
  static FrozenServer freeze(int port) {
    try (Jedis server = App.connect(port)) {
      String id = server.info("server").split("process_id:")[1].lines().findFirst().orElseThrow();
      var frozen = new FrozenServer(id);
      frozen.sendSignal("STOP");
      // The signal takes effect only when one of the server's threads is scheduled.
      while (!Files.readString(Path.of("/proc", id, "status")).contains("T (stopped)")) {
        LockSupport.parkNanos(1_000_000);
      }
      return frozen;
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  @Override
  public void close() {
    sendSignal("CONT");
  }

  private void sendSignal(String name) {
    try {
      Process kill = new ProcessBuilder("sh", "-c", "kill -" + name + " " + processId).start();
      assertThat(kill.onExit().join().exitValue()).isZero();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
