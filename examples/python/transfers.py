"""Moves money both ways between two accounts, while auditors add up the balances.

python transfers.py
"""

import time
from concurrent.futures import ThreadPoolExecutor

from serialock import Serialock

from connect import connect

serialock = Serialock(connect())

# Simulates the database.
balances = {"ann": 100, "bob": 100}


def get_lock_key(account: str) -> str:
    """The braces keep the keys of one call on one Cluster node."""
    return f"{{bank}}:{account}"


def transfer(source: str, target: str, amount: int) -> None:
    # Both accounts or neither, so the order of the keys cannot deadlock.
    with serialock.lock([get_lock_key(source), get_lock_key(target)]):
        balances[source] -= amount
        time.sleep(0.001)
        balances[target] += amount


def audit() -> int:
    # Auditors run concurrently with each other, but never with a transfer.
    with serialock.lock([get_lock_key(account) for account in balances], shared=True):
        return sum(balances.values())


if __name__ == "__main__":
    with ThreadPoolExecutor(8) as pool:
        transfers, audits = [], []
        for _ in range(10):
            transfers += [
                pool.submit(transfer, "ann", "bob", 3),
                pool.submit(transfer, "bob", "ann", 2),
            ]
            audits.append(pool.submit(audit))
    for future in transfers:
        future.result()
    print("every audit found", *{future.result() for future in audits})
    print(", ".join(f"{account} {balance}" for account, balance in balances.items()))
