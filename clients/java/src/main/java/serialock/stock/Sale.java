package serialock.stock;

import java.time.Duration;
import java.time.Instant;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import serialock.async.Futures;
import serialock.transport.Command;
import serialock.transport.Reply;
import serialock.transport.Transport;

/**
 * A flash sale. It is immutable. The order's name makes each call safe to repeat, so after {@code
 * Unavailable}, repeat the call or cancel the order.
 */
public final class Sale {
  private final Transport transport;
  private final StockCaller caller;
  private final String key;
  private final @Nullable String stream;

  /** The counts of a sale. {@code total} is always {@code available + held + sold}. */
  public record Counts(long total, long available, long held, long sold) {}

  /** The options of STOCK.SET. One that is not given stays as it is. It is immutable. */
  public static final class Rules {
    /** Changes no option. */
    public static final Rules SAME = new Rules(Map.of());

    private final Map<String, Object> options;

    private Rules(Map<String, Object> options) {
      this.options = options;
    }

    /** The units that a buyer may have; 1 at first, and 0 for no limit. */
    public Rules limit(long units) {
      return with("LIMIT", units);
    }

    /** How long a reservation waits for its confirmation. At first it is sold at once. */
    public Rules hold(Duration hold) {
      return with("HOLD", hold);
    }

    /** When the sale opens. */
    public Rules from(Instant from) {
      return with("FROM", from.toEpochMilli());
    }

    /** When the sale ends. */
    public Rules until(Instant until) {
      return with("UNTIL", until.toEpochMilli());
    }

    Command appendTo(Command command) {
      options.forEach(command::option);
      return command;
    }

    Rules withAll(Rules overrides) {
      Map<String, Object> merged = new HashMap<>(options);
      merged.putAll(overrides.options);
      return new Rules(merged);
    }

    private Rules with(String option, Object value) {
      return withAll(new Rules(Map.of(option, value)));
    }
  }

  /** Use {@code Serialock.sale}. */
  public Sale(Transport transport, String key) {
    this(new StockCaller(transport, List.of(key)), key, null);
  }

  private Sale(StockCaller caller, String key, @Nullable String stream) {
    this.transport = caller.transport;
    this.caller = caller;
    this.key = key;
    this.stream = stream;
  }

  /** The same sale, with each change of an order appended to this stream. */
  public Sale stream(String stream) {
    return new Sale(caller, key, transport.toRedisKey(stream));
  }

  /**
   * Recovers the sale from your database whenever the server is in doubt about it, and then repeats
   * the call that was refused.
   *
   * @param snapshot reads the sale and its orders from the database
   * @param margin how many units to withhold, for orders that are granted but not yet stored
   */
  public Sale seededBy(Supplier<SaleSnapshot> snapshot, long margin) {
    return new Sale(caller.withRecovery(_ -> snapshot.get(), margin), key, stream);
  }

  /** Creates or changes the sale. {@code total} is the whole stock, not what is left. */
  public void set(long total, Rules rules) {
    caller.setTotal(total, rules);
  }

  /** Takes units for an order. */
  public StockOutcome reserve(String buyer, String order, long quantity) {
    return parseOutcome(caller.call(createChange("STOCK.RESERVE", buyer, order, "QTY", quantity)));
  }

  /** Marks a held order as sold. */
  public StockOutcome confirm(String order) {
    return parseOutcome(caller.call(createChange("STOCK.CONFIRM", order)));
  }

  /** Holds an unpaid order for at least {@code hold} from now. */
  public StockOutcome extend(String order, Duration hold) {
    return parseOutcome(caller.call(createChange("STOCK.EXTEND", order, hold)));
  }

  /** Like {@link #extend}, without blocking. */
  public CompletableFuture<StockOutcome> extendAsync(String order, Duration hold) {
    return caller.callAsync(createChange("STOCK.EXTEND", order, hold), Sale::parseOutcome);
  }

  /** Returns the units of an order that is not sold. */
  public StockOutcome cancel(String order) {
    return parseOutcome(caller.call(createChange("STOCK.CANCEL", order)));
  }

  /** Returns all the units of an order, even if it is sold. */
  public StockOutcome refund(String order) {
    return parseOutcome(caller.call(createChange("STOCK.CANCEL", order, "REFUND")));
  }

  /** Returns some units of a sold order, once for each {@code reference}. */
  public StockOutcome refund(String order, long quantity, String reference) {
    return parseOutcome(
        caller.call(
            createChange("STOCK.CANCEL", order, "REFUND", "QTY", quantity, "REF", reference)));
  }

  /** Like {@link #reserve(String, String, long)}, without blocking. */
  public CompletableFuture<StockOutcome> reserveAsync(String buyer, String order, long quantity) {
    return caller.callAsync(
        createChange("STOCK.RESERVE", buyer, order, "QTY", quantity), Sale::parseOutcome);
  }

  /** Like {@link #confirm(String)}, without blocking. */
  public CompletableFuture<StockOutcome> confirmAsync(String order) {
    return caller.callAsync(createChange("STOCK.CONFIRM", order), Sale::parseOutcome);
  }

  /** Like {@link #cancel(String)}, without blocking. */
  public CompletableFuture<StockOutcome> cancelAsync(String order) {
    return caller.callAsync(createChange("STOCK.CANCEL", order), Sale::parseOutcome);
  }

  /** Like {@link #refund(String)}, without blocking. */
  public CompletableFuture<StockOutcome> refundAsync(String order) {
    return caller.callAsync(createChange("STOCK.CANCEL", order, "REFUND"), Sale::parseOutcome);
  }

  /** Like {@link #refund(String, long, String)}, without blocking. */
  public CompletableFuture<StockOutcome> refundAsync(
      String order, long quantity, String reference) {
    return caller.callAsync(
        createChange("STOCK.CANCEL", order, "REFUND", "QTY", quantity, "REF", reference),
        Sale::parseOutcome);
  }

  /**
   * Expires up to 100 lapsed orders permanently, and names them. Repeat it until none is left.
   *
   * <p>It is not resent, as the server names no order twice. After {@code Unavailable}, look for
   * expired orders in the sale's stream, or with STOCK.SCAN.
   */
  public List<String> reap() {
    return caller.call(createCommand("STOCK.REAP").once()).getTexts();
  }

  /** Empty if there is no such sale. */
  public Optional<Counts> counts() {
    return Futures.await(readCounts());
  }

  /** Like {@link #counts()}, without blocking. */
  public CompletableFuture<Optional<Counts>> countsAsync() {
    return Futures.handOff(readCounts());
  }

  private CompletableFuture<Optional<Counts>> readCounts() {
    return transport
        .send(new Command("STOCK.INFO", transport.toRedisKey(key)))
        .thenApply(reply -> parseCounts(reply.getFields()));
  }

  private static Optional<Counts> parseCounts(Map<String, String> info) {
    Function<String, Long> count = name -> Long.valueOf(info.get(name));
    return info.isEmpty()
        ? Optional.empty()
        : Optional.of(
            new Counts(
                count.apply("total"),
                count.apply("available"),
                count.apply("held"),
                count.apply("sold")));
  }

  private Command createChange(String name, Object... arguments) {
    return createCommand(name, arguments).with("WHY").deferrable();
  }

  private static StockOutcome parseOutcome(Reply reply) {
    return StockOutcome.valueOf(reply.getText());
  }

  private Command createCommand(String name, Object... arguments) {
    return new Command(name, transport.toRedisKey(key)).with(arguments).option("STREAM", stream);
  }
}
