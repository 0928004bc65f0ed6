package checks;

import java.io.PrintWriter;
import java.util.List;
import java.util.concurrent.Callable;
import org.junit.platform.engine.discovery.DiscoverySelectors;
import org.junit.platform.launcher.TagFilter;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;
import org.junit.platform.launcher.listeners.SummaryGeneratingListener;
import org.junit.platform.launcher.listeners.TestExecutionSummary;
import org.springframework.context.ConfigurableApplicationContext;

/**
 * Runs tests one after another on one deployment, and returns whether all passed.
 *
 * @param description the tag expression of the tests, and then the deployment's properties
 */
public record Suite(String description) implements Callable<Boolean> {
  @Override
  public Boolean call() {
    List<String> arguments = List.of(description.split(" "));
    App.deployment = arguments.subList(1, arguments.size());
    SummaryGeneratingListener listener = new SummaryGeneratingListener();
    try (ConfigurableApplicationContext context = App.start(App.Beans.class)) {
      App.context = context;
      LauncherFactory.create()
          .execute(
              LauncherDiscoveryRequestBuilder.request()
                  .selectors(DiscoverySelectors.selectPackage("checks"))
                  .filters(TagFilter.includeTags(arguments.getFirst()))
                  .configurationParameter("junit.jupiter.execution.timeout.default", "5m")
                  .configurationParameter(
                      "junit.jupiter.execution.timeout.thread.mode.default", "SEPARATE_THREAD")
                  .build(),
              listener);
    }
    TestExecutionSummary summary = listener.getSummary();
    synchronized (System.out) {
      System.out.printf(
          "%d of %d passed with %s%n",
          summary.getTestsSucceededCount(), summary.getTestsFoundCount(), description);
      summary.printFailuresTo(new PrintWriter(System.out), 12);
    }
    return summary.getTestsFoundCount() > 0
        && summary.getTestsSucceededCount() == summary.getTestsFoundCount();
  }
}
