package checks;

import static checks.App.runInThread;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;

/** One address on loopback whose server can be replaced, as when a pod gets a new volume. */
final class Forwarder implements AutoCloseable {
  private final ServerSocket listener = new ServerSocket(0, 50, InetAddress.getByName(App.HOST));
  private final Queue<Socket> sockets = new ConcurrentLinkedQueue<>();
  private int targetPort;

  Forwarder(int targetPort) throws IOException {
    this.targetPort = targetPort;
    runInThread(() -> {
      while (true) {
        forward(listener.accept());
      }
    });
  }

  int getPort() {
    return listener.getLocalPort();
  }

  /** Closes all connections, and sends new ones to {@code port}. */
  synchronized void switchTo(int port) throws IOException {
    targetPort = port;
    for (Socket socket = sockets.poll(); socket != null; socket = sockets.poll()) {
      socket.close();
    }
  }

  @Override
  public void close() throws IOException {
    listener.close();
    switchTo(targetPort);
  }

  private synchronized void forward(Socket client) throws IOException {
    Socket server = new Socket(App.HOST, targetPort);
    sockets.addAll(List.of(client, server));
    runInThread(() -> client.getInputStream().transferTo(server.getOutputStream()));
    runInThread(() -> server.getInputStream().transferTo(client.getOutputStream()));
  }
}
