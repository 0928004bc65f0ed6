package runner;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import javax.tools.ToolProvider;

/** The classes in docs/clients.md, compiled once for all suites. */
public final class DocumentedClients {
  private static final Map<String, Class<?>> COMPILED = new HashMap<>();

  private DocumentedClients() {}

  /** Returns the class under {@code heading}. The compiler writes to {@code outputDirectory}. */
  public static synchronized Class<?> loadClient(String heading, Path outputDirectory)
      throws IOException, ClassNotFoundException {
    if (!COMPILED.containsKey(heading)) {
      String section =
          Files.readString(Path.of("docs/clients.md")).split("\n## " + heading + "\n")[1];
      Path classes = Files.createTempDirectory(outputDirectory, "recipe");
      Path source =
          Files.writeString(classes.resolve("Serialock.java"), section.split("```(java)?\n")[1]);
      assertThat(
              ToolProvider.getSystemJavaCompiler()
                  .run(null, null, null, "-proc:none", source.toString()))
          .isZero();
      COMPILED.put(
          heading, new URLClassLoader(new URL[] {classes.toUri().toURL()}).loadClass("Serialock"));
    }
    return COMPILED.get(heading);
  }
}
