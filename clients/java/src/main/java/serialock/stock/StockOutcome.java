package serialock.stock;

/** The result of a call on an order. Every value but {@link #OK} is a refusal. */
public enum StockOutcome {
  /** The order is held, sold or cancelled, as asked. */
  OK,
  /** The sale has not opened. */
  EARLY,
  /** The sale has ended. */
  CLOSED,
  /** Too few units are left. */
  SOLDOUT,
  /** The buyer would have more than the limit. */
  LIMIT,
  /** The order's hold has ended permanently. */
  EXPIRED,
  /** The order was cancelled or refunded. */
  CANCELLED,
  /** The sale has no such order. */
  UNKNOWN,
  /** The order is sold, so only a refund undoes it. */
  SOLD;

  /** Whether the call did what was asked. */
  public boolean isOk() {
    return this == OK;
  }
}
