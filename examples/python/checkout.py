"""A shop with two items: carts from hold to refund, and a job that closes unpaid orders.

python checkout.py
"""

import time
from datetime import timedelta

from serialock import Cart, CartOutcome, Sale, Serialock

from connect import connect

serialock = Serialock(connect())
orders = serialock.series("SO", 6)


def open_sales(hold: timedelta) -> tuple[Sale, Sale]:
    # The braces keep every key on one Cluster node.
    tea = serialock.sale("{shop}:tea", limit=3, hold=hold, stream="{shop}:events")
    cup = serialock.sale("{shop}:cup", limit=2, hold=hold, stream="{shop}:events")
    tea.set_total(4)
    cup.set_total(2)
    return tea, cup


def format_refusal(refusal: CartOutcome) -> str:
    return f"{refusal.outcome} {refusal.key}"


def charge(buyer: str) -> bool:
    """Simulates the payment provider: bob's card is declined."""
    return buyer != "bob"


def checkout(buyer: str, order: str, cart: Cart) -> str:
    if not (held := cart.reserve(buyer, order)):
        return format_refusal(held)
    if not charge(buyer):
        cart.cancel(order)
        return "DECLINED"
    # A refusal means that the order is closed: refund the payment.
    confirmed = cart.confirm(order)
    return f"bought {order}" if confirmed else format_refusal(confirmed)


def close_unpaid_orders(*sales: Sale) -> None:
    """Run this every minute. The stream also gets each order, in case a reply is lost."""
    for sale in sales:
        while lapsed_orders := sale.reap():
            print("closed", *lapsed_orders, "in", sale.key)


def main() -> None:
    tea, cup = open_sales(timedelta(minutes=15))
    large, small = serialock.cart({tea: 3, cup: 1}), serialock.cart({tea: 1, cup: 1})
    anns_order = orders.next()
    print("ann", checkout("ann", anns_order, large))
    for buyer, cart in [("ann", small), ("bob", small), ("cai", serialock.cart({tea: 1, cup: 2}))]:
        print(buyer, checkout(buyer, orders.next(), cart))

    # Ann returns two of her teas, and later the rest. The reference makes a repeat safe.
    if tea.refund_part(anns_order, 2, "return-1"):
        print("ann is paid for 2 teas")
    if large.refund(anns_order):
        print("ann is paid for the rest")

    # Dee pays too late. Her hold is short, so that this program need not wait.
    open_sales(timedelta(milliseconds=50))
    dees_order = orders.next()
    if small.reserve("dee", dees_order):
        time.sleep(0.1)
        close_unpaid_orders(tea, cup)
        print("dee", format_refusal(small.confirm(dees_order)))


if __name__ == "__main__":
    main()
