package serialock.cache;

import java.io.IOException;
import java.io.ObjectOutputStream;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.lang.reflect.Method;
import java.lang.reflect.RecordComponent;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.Collections;
import java.util.Date;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.springframework.cache.interceptor.SimpleKey;
import org.springframework.core.convert.ConversionService;
import org.springframework.util.Assert;
import org.springframework.util.ObjectUtils;
import org.springframework.util.ReflectionUtils;

/**
 * Turns a cache key into text, so that different keys never get the same text. A simple value is
 * its own text. A list, array, set, map, record or {@link SimpleKey} is {@code [a,b]}, with a
 * backslash before each special character of its elements.
 */
record CacheKeys(ConversionService conversions) {
  String encode(Object key) {
    String structure = encodeStructure(key);
    if (structure != null) {
      return structure;
    }
    String text = toText(key);
    return text.startsWith("[") || text.startsWith("\\") ? "\\" + text : text;
  }

  private String encodeElement(@Nullable Object element) {
    if (element == null) {
      return "\\null";
    }
    String structure = encodeStructure(element);
    if (structure != null) {
      return structure;
    }
    String text = toText(element);
    return text.isEmpty() ? "\\empty" : text.replaceAll("[\\\\,\\[\\]]", "\\\\$0");
  }

  /** Returns null for a simple value. Sets and maps are sorted, as their order is arbitrary. */
  private @Nullable String encodeStructure(Object key) {
    Stream<String> elements =
        switch (key) {
          case String _, Number _ -> null;
          case Set<?> set -> set.stream().map(this::encodeElement).sorted();
          case Map<?, ?> map -> map.entrySet().stream().map(this::encodeElement).sorted();
          case Map.Entry<?, ?> entry -> encodeAll(entry.getKey(), entry.getValue());
          case Collection<?> collection -> encodeAll(collection.toArray());
          case SimpleKey simpleKey -> encodeAll(getParameters(simpleKey));
          case Record value when !hasConverter(value) -> encodeAll(getComponents(value));
          default -> ObjectUtils.isArray(key) ? encodeAll(ObjectUtils.toObjectArray(key)) : null;
        };
    return elements == null ? null : elements.collect(Collectors.joining(",", "[", "]"));
  }

  private Stream<String> encodeAll(@Nullable Object... elements) {
    return Arrays.stream(elements).map(this::encodeElement);
  }

  private String toText(Object key) {
    if (key instanceof Date date) {
      return Long.toString(date.getTime());
    }
    String text = hasConverter(key) ? conversions.convert(key, String.class) : key.toString();
    Assert.isTrue(
        !text.startsWith(key.getClass().getName() + "@"),
        () -> "A cache key needs a toString method of its own: " + key.getClass().getName());
    return text;
  }

  /** Spring's converters for the JDK's types depend on the locale, and drop a time's seconds. */
  private boolean hasConverter(Object key) {
    return !key.getClass().getName().startsWith("java.")
        && conversions.canConvert(key.getClass(), String.class);
  }

  private static Object[] getComponents(Record value) {
    List<@Nullable Object> components = new ArrayList<>();
    components.add(value.getClass().getSimpleName());
    for (RecordComponent component : value.getClass().getRecordComponents()) {
      Method accessor = component.getAccessor();
      ReflectionUtils.makeAccessible(accessor);
      components.add(ReflectionUtils.invokeMethod(accessor, value));
    }
    return components.toArray();
  }

  /** SimpleKey has no accessor for its parameters, but its serialized form is their array. */
  private static Object[] getParameters(SimpleKey key) {
    List<Object> parameters = new ArrayList<>();
    try (var output =
        new ObjectOutputStream(OutputStream.nullOutputStream()) {
          {
            enableReplaceObject(true);
          }

          @Override
          protected @Nullable Object replaceObject(Object object) {
            if (object instanceof Object[] array) {
              Collections.addAll(parameters, array);
              return null;
            }
            return object;
          }
        }) {
      output.writeObject(key);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    return parameters.toArray();
  }
}
