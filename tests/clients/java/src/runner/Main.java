package runner;

import java.net.URL;
import java.net.URLClassLoader;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.stream.Stream;

/**
 * Runs one {@code checks.Suite} for each argument, all concurrently. Each has its own servers, and
 * its own copy of the package {@code checks} and so of its static fields. They share the libraries,
 * which are therefore loaded and compiled once.
 */
public final class Main {
  private Main() {}

  private static final class SuiteClassLoader extends URLClassLoader {
    SuiteClassLoader() {
      super(new URL[] {Main.class.getProtectionDomain().getCodeSource().getLocation()});
    }

    @Override
    protected Class<?> loadClass(String name, boolean resolve) throws ClassNotFoundException {
      if (!name.startsWith("checks.")) {
        return super.loadClass(name, resolve);
      }
      synchronized (getClassLoadingLock(name)) {
        Class<?> loaded = findLoadedClass(name);
        return loaded == null ? findClass(name) : loaded;
      }
    }
  }

  public static void main(String[] descriptions) throws InterruptedException {
    List<Future<Object>> suites = Stream.of(descriptions).map(Main::startSuite).toList();
    boolean hasPassed = true;
    for (Future<Object> suite : suites) {
      try {
        hasPassed &= suite.get().equals(true);
      } catch (ExecutionException e) {
        e.printStackTrace();
        hasPassed = false;
      }
    }
    System.exit(hasPassed ? 0 : 1);
  }

  private static Future<Object> startSuite(String description) {
    var loader = new SuiteClassLoader();
    var task =
        new FutureTask<Object>(() -> {
          Class<?> type = loader.loadClass("checks.Suite");
          return ((Callable<?>) type.getConstructor(String.class).newInstance(description)).call();
        });
    Thread thread = new Thread(task);
    thread.setContextClassLoader(loader);
    thread.start();
    return task;
  }
}
