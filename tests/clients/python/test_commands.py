"""Series, IDs, jobs, stock and the cache, through the blocking client."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from types import SimpleNamespace

import pytest
import redis
from serialock import (
    CartOutcome,
    FullError,
    OrderStatus,
    Outcome,
    PendingError,
    RefusedError,
    SaleCounts,
    Serialock,
    get_current_run,
)

from connect import connect
from polling import wait_until


def test_series_passes_its_options(serialock, key):
    series = serialock.series(key, 2, format="É{yyyy}-{n}", tz="Asia/Shanghai", start=5, keep=60)
    assert series.next() == "É2027-05"
    assert series.next_batch(2) == ["É2027-06", "É2027-07"]
    assert series.next_for("order:1") == series.next_for("order:1") == "É2027-08"
    assert series.next(date=date(2026, 12, 31)) == "É2026-05"
    series.seed("É2027-90", margin=9)
    with pytest.raises(FullError, match="^FULL "):
        series.next()
    with pytest.raises(RefusedError, match="^ERR .*width"):
        serialock.series(key, 99).next()


def test_concurrent_callers_seed_once(serialock, key):
    queries = []
    series = serialock.series(key, 4, format="A{n}", seeded_by=lambda: queries.append(1) or "A0041")
    with ThreadPoolExecutor(8) as pool:
        serials = sorted(pool.map(lambda _: series.next(), range(8)))
    assert serials == [f"A{number:04}" for number in range(142, 150)]
    assert len(queries) == 1


def test_seed_of_an_empty_table_skips_the_margin_after_start(serialock, key):
    series = serialock.series(key, 0, format="{n}", start=500, seeded_by=lambda: None, margin=10)
    assert series.next() == "510"


def test_series_uses_the_servers_definition(serialock, client, key):
    client.execute_command("SERIAL.DEFINE", key, 3, "FORMAT", "D{n}", "SEEDED")
    assert serialock.series(key, seeded_by=lambda: "D007").next() == "D108"


def test_ids_rise(serialock, key):
    ids = serialock.ids(key, epoch=datetime(2020, 1, 1, tzinfo=UTC))
    first = ids.next()
    ids.seed(first + 1000)
    second, third = ids.next_batch(2)
    assert 2**59 < first < first + 1000 < second == third - 1
    with pytest.raises(ValueError, match="time zone"):
        serialock.ids(key, epoch=datetime(2020, 1, 1))


def test_failed_run_is_repeated_and_finished_run_is_not(serialock, key, get_info):
    options = {"every": timedelta(days=1), "attempts": 3}
    with pytest.raises(ZeroDivisionError), serialock.claim(key, **options) as run:
        assert run.is_held
        raise ZeroDivisionError
    assert get_info("JOB.INFO", key, "state") == "failed"
    get_tick = serialock.run_once(key, **options)(lambda: get_current_run().tick)
    assert [get_tick(), get_tick()] == [datetime(2027, 1, 2, tzinfo=UTC), None]
    assert get_info("JOB.INFO", key, "state") == "done"


def test_manual_run_ignores_the_delay(serialock, key):
    options = [{"delay": 3600}, {"delay": 3600}, {"manual": True}]
    results = [serialock.run_once(key, **each)(lambda: "ran")() for each in options]
    assert results == ["ran", None, "ran"]


def test_job_lease_is_renewed(serialock, key, get_info):
    with serialock.claim(key, cron="@daily", lease=3):
        first_deadline = get_info("JOB.INFO", key, "lease_until")
        wait_until(lambda: get_info("JOB.INFO", key, "lease_until") > first_deadline)


def test_sale_outcomes(serialock, key):
    sale = serialock.sale(key, limit=3, hold=timedelta(minutes=5))
    assert sale.get_counts() is None
    sale.set_total(4)
    assert sale.reserve("ann", "1", 3) is Outcome.OK
    assert sale.get_order("1").deadline > datetime(2027, 1, 2, 10, 5, tzinfo=UTC)
    assert sale.extend("1", timedelta(hours=1)) and sale.get_order("1").deadline.hour == 11
    assert sale.reserve("ann", "2") is Outcome.LIMIT
    assert not sale.reserve("bob", "3", 2)
    assert sale.confirm("1") and sale.refund_part("1", 1, "return:1")
    assert sale.cancel("1") is Outcome.SOLD
    assert sale.get_order("1") == OrderStatus("ann", 3, "sold", None, 1)
    assert sale.get_counts() == SaleCounts(total=4, available=2, held=0, sold=2)
    assert sale.refund("1") and sale.confirm("4") is Outcome.UNKNOWN


def test_sql_decimals_are_accepted_and_fractions_are_refused(serialock, key):
    sale = serialock.sale(key, limit=Decimal("2.0000"))
    sale.set_total(Decimal("100.0000"))
    assert sale.reserve("ann", "1", Decimal("2.0000")) and sale.reserve("ann", "2") is Outcome.LIMIT
    # Truncated to 0, it would remove the limit.
    with pytest.raises(RefusedError, match="smaller unit"):
        serialock.sale(key, limit=Decimal("0.5")).set_total(100)
    with pytest.raises(RefusedError, match="PERMITS"):
        serialock.acquire(f"{key}lock", permits=2.5)


def test_cart_names_the_sale_that_refused(serialock, key):
    tea = serialock.sale(f"{key} tea")
    cup = serialock.sale(f"{key} cup", opens_at=datetime(2030, 1, 1, tzinfo=UTC))
    tea.set_total(1)
    cup.set_total(1)
    refusal = serialock.cart({tea: 1, cup: 1}).reserve("ann", "1")
    assert not refusal and refusal == CartOutcome(Outcome.EARLY, cup.key)


def test_cache_stores_peeks_and_invalidates(serialock, client, key):
    cache = serialock.cache(codec=pickle, none_ttl=5)
    assert cache.get(key, lambda: {b"\xff"}) == cache.get(key, pytest.fail) == {b"\xff"}
    cache.set(key, 1)
    assert cache.peek(key) == 1
    cache.invalidate(key)
    assert cache.peek(key, "missing") == "missing"
    assert cache.get(key, lambda: None) is None and client.pttl(key) <= 5000


def test_clients_encoding_options_change_no_key_or_reply(serialock, key):
    options = {"decode_responses": True, "encoding": "latin-1"}
    names = ["Redis", "RedisCluster", "Sentinel"]
    library = SimpleNamespace(**{name: partial(getattr(redis, name), **options) for name in names})
    with Serialock(connect(library)) as decoding:
        series = [each.series(f"{key}单", 0, format="é{n}") for each in (decoding, serialock)]
        assert [each.next() for each in series] == ["é1", "é2"]
        cache = decoding.cache(codec=pickle)
        cache.set(key, b"\xff")
        assert cache.get(key, pytest.fail) == b"\xff"
        sale = decoding.sale(f"{key}sale", stream=None)
        sale.set_total(1)
        assert sale.reserve("ann", "1") is Outcome.OK and sale.get_order("1").buyer == "ann"


def test_failed_load_frees_the_lease(serialock, key):
    cache = serialock.cache(lease=60, wait=0.05)
    with pytest.raises(PendingError):
        cache.get(key, lambda: cache.get(key, pytest.fail))
    assert cache.get(key, lambda: "loaded") == "loaded"
