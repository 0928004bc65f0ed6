package serialock.stock;

import java.math.BigDecimal;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;
import org.springframework.util.Assert;
import serialock.transport.Command;
import serialock.transport.Reply;
import serialock.transport.Transport;

/** One order in several sales: each call changes all of them or none. It is immutable. */
public final class Cart {
  private final Transport transport;
  private final StockCaller caller;
  private final List<Map.Entry<String, String>> items;
  private final @Nullable String stream;

  /**
   * The result of a call on a cart.
   *
   * @param refusedBy the key of the sale that refused; empty if the outcome is OK
   */
  public record Result(StockOutcome outcome, Optional<String> refusedBy) {
    /** Whether the call did what was asked. */
    public boolean isOk() {
      return outcome.isOk();
    }
  }

  /** Use {@code Serialock.cart}. */
  public Cart(Transport transport, Map<String, ? extends Number> quantities) {
    this(
        new StockCaller(transport, List.copyOf(quantities.keySet())),
        quantities.entrySet().stream()
            .map(item -> Map.entry(transport.toRedisKey(item.getKey()), toDecimal(item.getValue())))
            .toList(),
        null);
    Assert.notEmpty(items, "A cart needs an item");
  }

  private Cart(StockCaller caller, List<Map.Entry<String, String>> items, @Nullable String stream) {
    this.transport = caller.transport;
    this.caller = caller;
    this.items = items;
    this.stream = stream;
  }

  /** The same cart, with each change appended to this stream, once for each sale. */
  public Cart stream(String stream) {
    return new Cart(caller, items, transport.toRedisKey(stream));
  }

  /**
   * Recovers each sale that the server is in doubt about, as {@link Sale#seededBy} does.
   *
   * @param snapshots reads the sale with the given key from the database
   * @param margin how many units of each sale to withhold
   */
  public Cart seededBy(Function<String, SaleSnapshot> snapshots, long margin) {
    return new Cart(caller.withRecovery(snapshots, margin), items, stream);
  }

  /** Takes the units of every item. */
  public Result reserve(String buyer, String order) {
    return parseResult(caller.call(createReserve(buyer, order)));
  }

  /** Marks the order as sold. */
  public Result confirm(String order) {
    return parseResult(caller.call(addOtherSales(createCommand("STOCK.CONFIRM", order))));
  }

  /** Holds an unpaid order for at least {@code hold} from now. */
  public Result extend(String order, Duration hold) {
    return parseResult(caller.call(addOtherSales(createCommand("STOCK.EXTEND", order, hold))));
  }

  /** Like {@link #extend}, without blocking. */
  public CompletableFuture<Result> extendAsync(String order, Duration hold) {
    return caller.callAsync(
        addOtherSales(createCommand("STOCK.EXTEND", order, hold)), this::parseResult);
  }

  /** Returns the units of an order that is not sold. */
  public Result cancel(String order) {
    return parseResult(caller.call(addOtherSales(createCommand("STOCK.CANCEL", order))));
  }

  /** Returns all the units of the order, even if it is sold. */
  public Result refund(String order) {
    return parseResult(caller.call(addOtherSales(createCommand("STOCK.CANCEL", order, "REFUND"))));
  }

  /** Like {@link #reserve(String, String)}, without blocking. */
  public CompletableFuture<Result> reserveAsync(String buyer, String order) {
    return caller.callAsync(createReserve(buyer, order), this::parseResult);
  }

  /** Like {@link #confirm(String)}, without blocking. */
  public CompletableFuture<Result> confirmAsync(String order) {
    return caller.callAsync(
        addOtherSales(createCommand("STOCK.CONFIRM", order)), this::parseResult);
  }

  /** Like {@link #cancel(String)}, without blocking. */
  public CompletableFuture<Result> cancelAsync(String order) {
    return caller.callAsync(addOtherSales(createCommand("STOCK.CANCEL", order)), this::parseResult);
  }

  /** Like {@link #refund(String)}, without blocking. */
  public CompletableFuture<Result> refundAsync(String order) {
    return caller.callAsync(
        addOtherSales(createCommand("STOCK.CANCEL", order, "REFUND")), this::parseResult);
  }

  /** Keeps a fraction, so that the server refuses it. */
  private static String toDecimal(Number quantity) {
    return new BigDecimal(quantity.toString()).toPlainString();
  }

  private Command createReserve(String buyer, String order) {
    Command command =
        createCommand("STOCK.RESERVE", buyer, order, "QTY", items.getFirst().getValue());
    items.stream().skip(1).forEach(item -> command.also(item.getKey(), item.getValue()));
    return command;
  }

  private Command createCommand(String name, Object... arguments) {
    return new Command(name, items.getFirst().getKey())
        .with(arguments)
        .option("STREAM", stream)
        .with("WHY")
        .deferrable();
  }

  private Command addOtherSales(Command command) {
    items.stream().skip(1).forEach(item -> command.also(item.getKey()));
    return command;
  }

  /** A refusal is a reason and a key. With one item it is the reason alone. */
  private Result parseResult(Reply reply) {
    String[] fields = reply.getText().split(" ", 2);
    StockOutcome outcome = StockOutcome.valueOf(fields[0]);
    String redisKey = fields.length > 1 ? fields[1] : items.getFirst().getKey();
    String sale = redisKey.substring(transport.toRedisKey("").length());
    return new Result(outcome, outcome.isOk() ? Optional.empty() : Optional.of(sale));
  }
}
