package serialock.serial;

import java.time.Duration;
import java.time.LocalDate;
import java.time.LocalTime;
import java.time.MonthDay;
import java.time.ZoneId;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import serialock.async.Futures;
import serialock.error.SerialockException;
import serialock.transport.Command;
import serialock.transport.Reply;
import serialock.transport.Transport;

/**
 * A series of serial numbers. Declare it once, as a bean or a field. It is immutable: each option
 * gives a new one. The options are those of SERIAL.NEXT.
 */
public final class Series {
  private static final String DEFAULT_FORMAT = "{key}{yyyyMMdd}{n}";
  private static final Pattern KEY_FIELD_OR_ESCAPE = Pattern.compile("\\{\\{|\\{key}");

  /** A server that refuses writes must not delay the start-up for the whole retry timeout. */
  private static final Duration CHECK_TIMEOUT = Duration.ofSeconds(1);

  private final Transport transport;
  private final String key;
  private final int width;
  private final Map<String, Object> options;
  private final @Nullable Seeder seeder;

  /** When the numbers start again. */
  public enum Reset {
    NEVER,
    YEAR,
    QUARTER,
    MONTH,
    WEEK,
    DAY
  }

  /** What happens past the width. */
  public enum Overflow {
    ERROR,
    GROW,
    WRAP
  }

  /** The flags of SERIAL.DEFINE. */
  public enum DefineFlag {
    /** Needs a seed for a key that the server does not know. {@link #seededBy} implies it. */
    SEEDED,
    /** Refuses every call but {@link #nextFor}. */
    GAPLESS,
    /** Replaces another definition, unless a serial could then repeat. */
    REPLACE
  }

  private record Seeder(Supplier<@Nullable String> latest, long margin, ReentrantLock seedLock) {}

  /** Use {@code Serialock.series}. */
  public Series(Transport transport, String key, int width) {
    this(
        transport,
        key,
        width,
        transport.toRedisKey(key).equals(key)
            ? Map.of()
            : Map.of("FORMAT", expandKeyField(DEFAULT_FORMAT, key)),
        null);
  }

  private Series(
      Transport transport,
      String key,
      int width,
      Map<String, Object> options,
      @Nullable Seeder seeder) {
    this.transport = transport;
    this.key = key;
    this.width = width;
    this.options = options;
    this.seeder = seeder;
  }

  /** The layout, such as {@code INV-{yyyy}-{n}}. */
  public Series format(String format) {
    boolean hasPrefix = !transport.toRedisKey(key).equals(key);
    return with("FORMAT", hasPrefix ? expandKeyField(format, key) : format);
  }

  /** By default, the numbers start again with the finest period that the format shows. */
  public Series reset(Reset reset) {
    return with("RESET", reset);
  }

  /** The zone of the date. By default it is the server's. */
  public Series zone(ZoneId zone) {
    return with("TZ", zone.normalized());
  }

  /** When the business day starts. */
  public Series dayStart(LocalTime time) {
    return with("DAYSTART", time);
  }

  /** When the fiscal year starts. */
  public Series yearStart(MonthDay day) {
    return with("YEARSTART", day.toString().substring("--".length()));
  }

  /** The first number of each period. */
  public Series start(long first) {
    return with("START", first);
  }

  /** By default, a number past the width is an error. */
  public Series overflow(Overflow overflow) {
    return with("OVERFLOW", overflow);
  }

  /** How long {@link #nextFor} remembers a document; 7 days by default. */
  public Series keep(Duration keep) {
    return with("KEEP", keep);
  }

  /** The series with this date in place of today's, for a backdated document. */
  public Series on(LocalDate date) {
    return with("DATE", date);
  }

  /**
   * Asks your database whenever the server has no sure record of the series.
   *
   * @param latest gives the latest serial that is stored, or null if there is none
   * @param margin how many numbers to skip, for those that are issued but not yet stored. The
   *     present period skips them even if it has no stored serial
   */
  public Series seededBy(Supplier<@Nullable String> latest, long margin) {
    return new Series(
        transport, key, width, options, new Seeder(latest, margin, new ReentrantLock()));
  }

  /**
   * Stores the width and the options on the server, which then refuses a call that differs.
   *
   * @param flags what else the definition says
   * @throws SerialockException.Refused if the key has another definition
   */
  public void define(DefineFlag... flags) {
    Command define = createCommand("SERIAL.DEFINE", "DATE");
    Stream.of(flags)
        .distinct()
        .filter(flag -> flag != DefineFlag.SEEDED || seeder == null)
        .forEach(define::with);
    transport.call(define.deferrable());
  }

  /**
   * For the starter's own use: throws {@code Refused} if the key has a definition that differs.
   * COUNT 0 issues nothing, and the server compares the definition before it refuses that count.
   */
  public void checkDefinition() {
    try {
      transport.call(createNextCommand().with("COUNT", 0).timeout(CHECK_TIMEOUT));
    } catch (SerialockException.Refused e) {
      if (e.getMessage().startsWith("ERR the key is defined with ")) {
        throw e;
      }
    }
  }

  /** The next serial. A resend can skip a number, but never repeats one. */
  public String next() {
    return call(createNextCommand().deferrable()).getText();
  }

  /** That many consecutive serials. */
  public List<String> next(int count) {
    return call(createNextCommand().with("COUNT", count)).getTexts();
  }

  /** Like {@link #next()}, without blocking. */
  public CompletableFuture<String> nextAsync() {
    return callAsync(createNextCommand().deferrable(), Reply::getText);
  }

  /** Like {@link #next(int)}, without blocking. */
  public CompletableFuture<List<String>> nextAsync(int count) {
    return callAsync(createNextCommand().with("COUNT", count), Reply::getTexts);
  }

  /** The serial of this document, the same however often it is asked for within 7 days. */
  public String nextFor(String document) {
    return call(createDocumentCommand(document)).getText();
  }

  /** The serial of this document, the same however often it is asked for within {@code keep}. */
  public String nextFor(String document, Duration keep) {
    return keep(keep).nextFor(document);
  }

  /** Like {@link #nextFor(String)}, without blocking. */
  public CompletableFuture<String> nextForAsync(String document) {
    return callAsync(createDocumentCommand(document), Reply::getText);
  }

  /** Like {@link #nextFor(String, Duration)}, without blocking. */
  public CompletableFuture<String> nextForAsync(String document, Duration keep) {
    return keep(keep).nextForAsync(document);
  }

  /**
   * States that a serial, or a plain number, is used, and skips {@code margin} more. After {@link
   * #on}, it counts for the period of that date.
   */
  public void seed(String used, long margin) {
    transport.call(createSeedCommand(used, margin).option("DATE", options.get("DATE")));
  }

  private Command createSeedCommand(String used, long margin) {
    Command seed =
        new Command("SERIAL.SEED", transport.toRedisKey(key), used, "MARGIN", margin).deferrable();
    Stream.of("FORMAT", "TZ", "YEARSTART", "START")
        .forEach(name -> seed.option(name, options.get(name)));
    return seed;
  }

  private Series with(String option, Object value) {
    Map<String, Object> more = new LinkedHashMap<>(options);
    more.put(option, value);
    return new Series(transport, key, width, more, seeder);
  }

  /** The server would show the whole Redis key, but the key prefix is not part of a serial. */
  private static String expandKeyField(String format, String key) {
    String literal = Matcher.quoteReplacement(key.replace("{", "{{").replace("}", "}}"));
    return KEY_FIELD_OR_ESCAPE
        .matcher(format)
        .replaceAll(match -> match.group().equals("{{") ? "{{" : literal);
  }

  /** KEEP is valid only with FOR. */
  private Command createNextCommand() {
    return createCommand("SERIAL.NEXT", "KEEP");
  }

  private Command createDocumentCommand(String document) {
    return createNextCommand()
        .with("FOR", document)
        .option("KEEP", options.get("KEEP"))
        .deferrable();
  }

  private Command createCommand(String name, String omittedOption) {
    Command command = new Command(name, transport.toRedisKey(key), width);
    options.forEach(
        (option, value) -> command.option(option, option.equals(omittedOption) ? null : value));
    return seeder == null ? command : command.with("SEEDED");
  }

  /** Seeds on the caller's thread, so that the query runs in its transaction. */
  private Reply call(Command next) {
    try {
      return transport.call(next);
    } catch (SerialockException.NoSeed e) {
      return seedAndRetry(next, e);
    }
  }

  private <T> CompletableFuture<T> callAsync(Command next, Function<Reply, T> decoder) {
    return Futures.handOff(
        Futures.recover(
                transport.send(next), SerialockException.NoSeed.class, e -> seedAndRetry(next, e))
            .thenApply(decoder));
  }

  private Reply seedAndRetry(Command next, SerialockException.NoSeed refusal) {
    requireSeedable(refusal);
    // One thread seeds. A second seed, read after new serials were stored, would skip another
    // margin.
    seeder.seedLock.lock();
    try {
      return transport.call(next);
    } catch (SerialockException.NoSeed e) {
      requireSeedable(e);
      seedFromDatabase();
      return transport.call(next);
    } finally {
      seeder.seedLock.unlock();
    }
  }

  /** The latest serial says nothing of another period, and its margin would leave a gap. */
  private void requireSeedable(SerialockException.NoSeed refusal) {
    boolean isForOtherPeriod =
        options.containsKey("DATE") && refusal.getMessage().startsWith("NOSEED period ");
    if (seeder == null || isForOtherPeriod) {
      throw refusal;
    }
  }

  private void seedFromDatabase() {
    String latest = seeder.latest.get();
    transport.call(createSeedCommand(latest == null ? "0" : latest, seeder.margin));
  }
}
