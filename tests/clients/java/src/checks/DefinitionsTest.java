package checks;

import static checks.App.getSerialock;
import static checks.App.newKey;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.Duration;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.springframework.context.ConfigurableApplicationContext;
import serialock.Serialock;
import serialock.error.SerialockException;
import serialock.serial.Series;

@Tag("once")
class DefinitionsTest {
  private final String key = newKey();

  @Test
  void declaredSeriesIsDefinedAtStartUpAndConflictFailsThere() {
    try (var app = start("define=true", "width=3", "gapless=true")) {
      Series series = app.getBean(Serialock.class).series("invoice");
      assertThat(series.nextFor("a")).isEqualTo("A001");
      assertThatThrownBy(series::next).hasMessageContaining("GAPLESS");
    }
    assertThatThrownBy(() -> start("define=true", "width=4", "gapless=true"))
        .hasMessageContainingAll("serialock.series.invoice", "3", "4");
    try (var app = start("define=true", "width=4", "replace=true")) {
      assertThat(app.getBean(Serialock.class).series("invoice").nextFor("b")).isEqualTo("A0002");
    }
  }

  @Test
  void conflictWithAnExistingDefinitionFailsAtStartUpByDefault() {
    Series defined = getSerialock().series(key, 3).format("A{n}");
    defined.define();
    assertThatThrownBy(() -> start("width=4"))
        .hasMessageContainingAll("serialock.series.invoice", "width 3", "width 4");
    start("width=3").close();
    assertThat(defined.next()).isEqualTo("A001");
  }

  @Test
  void declaredSeriesAcceptsOptionsFromCodeByDefault() {
    try (var app = start("width=3")) {
      assertThat(App.call("SERIAL.INFO", key).isNil()).isTrue();
      Series series = app.getBean(Serialock.class).series("invoice").seededBy(() -> "A007", 0);
      assertThat(series.nextFor("a", Duration.ofDays(30))).isEqualTo("A008");
    }
  }

  @Test
  void definitionInCodeCoversSeedsAndKeep() {
    Series series =
        getSerialock()
            .series(key, 2)
            .format("{n}")
            .keep(Duration.ofDays(30))
            .seededBy(() -> "07", 0);
    series.define();
    assertThat(series.next()).isEqualTo("08");
    assertThat(series.nextFor("a")).isEqualTo("09");
    assertThatThrownBy(getSerialock().series(key, 3)::next)
        .isInstanceOf(SerialockException.Refused.class);
  }

  private ConfigurableApplicationContext start(String... settings) {
    Stream<String> properties =
        Stream.concat(Stream.of("key=" + key, "format=A{n}"), Stream.of(settings))
            .map(setting -> "--serialock.series.invoice." + setting);
    return App.start(ConfigurationTest.Empty.class, properties.toArray(String[]::new));
  }
}
