"""Files a work order under the next number of the day, and recovers by itself if Redis has lost
its disk.

    python work_order.py shop.db "Fix the lift"
"""

import sqlite3
import sys

from serialock import Serialock

from connect import connect

# The latest day, then its highest number. max(number) compares text, and puts 999 above 1000.
LATEST = """
    SELECT number FROM work_orders
    ORDER BY substr(number, 1, 10) DESC, CAST(substr(number, 11) AS DECIMAL(19)) DESC LIMIT 1
"""


def find_latest_number(db: sqlite3.Connection) -> str | None:
    row = db.execute(LATEST).fetchone()
    return str(row[0]) if row else None


if __name__ == "__main__":
    file, title = sys.argv[1:]
    with sqlite3.connect(file) as db:
        db.execute("CREATE TABLE IF NOT EXISTS work_orders (number TEXT PRIMARY KEY, title TEXT)")
        # When Redis has no record of WT, the series continues 100 above the latest stored number.
        # That margin skips the numbers that other processes hold but have not committed.
        numbers = Serialock(connect()).series("WT", 7, seeded_by=lambda: find_latest_number(db))
        number = numbers.next()
        db.execute("INSERT INTO work_orders VALUES (?, ?)", (number, title))
    print(number)
