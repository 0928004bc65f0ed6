package serialock.transport;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;

/**
 * A reply of the server.
 *
 * @param items the reply as a list, even if it is one value; each is bytes, a Long, a list or null
 * @param sentAt {@link System#nanoTime} just before the attempt that got this reply
 * @param wasResent whether an earlier send may have taken effect too
 */
public record Reply(List<?> items, long sentAt, boolean wasResent) {
  private static final String INFO_PREFIX = "serialock_";

  /** Whether the reply is nil. */
  public boolean isNil() {
    return items.size() == 1 && items.getFirst() == null;
  }

  /** The reply's one string. */
  public byte[] getBytes() {
    return (byte[]) items.getFirst();
  }

  /** The reply's one string. */
  public String getText() {
    return toText(items.getFirst());
  }

  /** The reply's strings. */
  public List<String> getTexts() {
    return items.stream().map(Reply::toText).toList();
  }

  /** The reply's map, without the fields that are nil. A nil reply has no fields. */
  public Map<String, String> getFields() {
    Map<String, String> fields = new HashMap<>();
    for (int index = 1; index < items.size(); index += 2) {
      if (items.get(index) != null) {
        fields.put(toText(items.get(index - 1)), toText(items.get(index)));
      }
    }
    return fields;
  }

  /** The module's fields in a reply to INFO, without their prefix. */
  public Map<String, String> getInfoFields() {
    return getText()
        .lines()
        .filter(line -> line.startsWith(INFO_PREFIX))
        .map(line -> line.substring(INFO_PREFIX.length()).split(":", 2))
        .collect(Collectors.toMap(field -> field[0], field -> field[1], (first, _) -> first));
  }

  private static String toText(Object item) {
    return item instanceof byte[] bytes ? new String(bytes, UTF_8) : item.toString();
  }
}
