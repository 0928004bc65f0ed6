"""Ten readers request each page concurrently, and the database is queried once.

python cached_page.py shop.db home no-such-page
"""

import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

from serialock import Serialock

from connect import connect

pages = Serialock(connect()).cache(stale=timedelta(minutes=1))


@pages.cached(lambda file, slug: f"page:{slug}")
def get_page(file: str, slug: str) -> str | None:
    """None is cached too, for 30 s."""
    print(f"loading {slug}")
    with closing(sqlite3.connect(file)) as db:
        db.execute("CREATE TABLE IF NOT EXISTS pages (slug TEXT PRIMARY KEY, html TEXT)")
        row = db.execute("SELECT html FROM pages WHERE slug = ?", (slug,)).fetchone()
    return str(row[0]) if row else None


if __name__ == "__main__":
    file, *slugs = sys.argv[1:]
    with ThreadPoolExecutor(10) as readers:
        for slug in slugs:
            for html in readers.map(get_page, [file] * 10, [slug] * 10):
                print(html or "404")
