package serialock.stock;

import java.util.List;

/**
 * What your database knows of a sale, for {@link Sale#seededBy}.
 *
 * @param total the whole stock, as for {@link Sale#set}
 * @param rules the options of your {@link Sale#set}, since the server may have lost them too
 * @param orders each order that is paid, or is unpaid and still open
 */
public record SaleSnapshot(long total, Sale.Rules rules, List<Order> orders) {
  /**
   * One order of a sale.
   *
   * @param buyer the buyer that it was reserved for
   * @param name the order's name
   * @param quantity the units that were reserved
   * @param isPaid true if it is sold, and false if it is only held
   */
  public record Order(String buyer, String name, long quantity, boolean isPaid) {}
}
