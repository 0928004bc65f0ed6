package serialock.annotation;

import java.time.Duration;
import org.springframework.beans.factory.config.ConfigurableBeanFactory;
import org.springframework.beans.factory.config.EmbeddedValueResolver;
import org.springframework.boot.convert.DurationStyle;

/** Reads the attributes of annotations, which may have placeholders and expressions. Internal. */
public record AnnotationValues(ConfigurableBeanFactory beanFactory) {
  /** Resolves placeholders and expressions, as {@code @Value} does. */
  public String resolve(String text) {
    return new EmbeddedValueResolver(beanFactory).resolveStringValue(text);
  }

  /** Resolves {@code text}, and parses it as Boot parses a duration. */
  public Duration parseDuration(String text) {
    return DurationStyle.detectAndParse(resolve(text));
  }
}
