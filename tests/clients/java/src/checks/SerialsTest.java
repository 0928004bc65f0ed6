package checks;

import static checks.App.getSerialock;
import static checks.App.newKey;
import static checks.App.runConcurrently;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.Duration;
import java.time.Instant;
import java.time.LocalDate;
import java.time.Month;
import java.time.MonthDay;
import java.time.ZoneOffset;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import serialock.error.SerialockException;
import serialock.serial.BufferedIds;
import serialock.serial.Ids;
import serialock.serial.Series;

class SerialsTest {
  @Test
  void threadsGetEachNumberOnce() throws Exception {
    Series series = getSerialock().series(newKey(), 0).format("{n}");
    List<List<String>> issued =
        App.runConcurrently(16, () -> Stream.generate(series::next).limit(25).toList());
    assertThat(issued.stream().flatMap(List::stream).distinct()).hasSize(400);
    assertThat(series.next(2)).containsExactly("401", "402");
  }

  @Test
  void propertiesDeclareSeries() {
    assertThat(getSerialock().series("ticket").next()).isEqualTo("票007");
    assertThatThrownBy(() -> getSerialock().series("tikcet"))
        .hasMessageContaining("serialock.series.tikcet.width");
  }

  @Test
  void databaseIsQueriedOnceForTheSeed() throws Exception {
    AtomicInteger queryCount = new AtomicInteger();
    Series series =
        getSerialock()
            .series(newKey(), 4)
            .format("A-{n}")
            .seededBy(() -> "A-050" + queryCount.getAndIncrement(), 10);
    assertThat(App.runConcurrently(3, series::next))
        .containsExactlyInAnyOrder("A-0511", "A-0512", "A-0513");
    assertThat(queryCount).hasValue(1);
  }

  @Test
  void periodWithNoStoredSerialSkipsTheMarginToo() {
    assertThat(createDailySeries().seededBy(() -> null, 10).next()).endsWith("/11");
    assertThat(createDailySeries().seededBy(() -> "2020-01-02/41", 10).next()).endsWith("/11");
    assertThat(createDailySeries().start(50).seededBy(() -> null, 10).next()).endsWith("/60");
    assertThat(createDailySeries().start(0).seededBy(() -> null, 0).next()).endsWith("/00");

    Series fresh = createDailySeries().seededBy(() -> null, 10);
    fresh.seed("0", 0);
    assertThat(fresh.next()).endsWith("/01");
  }

  @Test
  void refusedBackdatingLeavesNoGap() {
    Series series = getSerialock().series(newKey(), 2).format("{yyyy}/{n}");
    String first = series.nextFor("a");
    Series backdated = series.seededBy(() -> first, 10).on(LocalDate.now().minusDays(370));
    assertThatThrownBy(() -> backdated.nextFor("b"))
        .isInstanceOf(SerialockException.NoSeed.class)
        .hasMessageStartingWith("NOSEED period");
    assertThat(series.nextFor("c")).endsWith("/02");
  }

  @Test
  void documentsKeepTheirSerialAndTheirDate() {
    Series series =
        getSerialock().series(newKey(), 2).format("{yyyy-MM-dd}/{n}").zone(ZoneOffset.UTC);
    LocalDate date = LocalDate.now().minusDays(3);
    assertThat(series.on(date).nextFor("a")).isEqualTo(date + "/01");
    assertThat(series.on(date).nextFor("b", Duration.ofHours(1))).isEqualTo(date + "/02");
    assertThat(series.on(date).nextFor("a")).isEqualTo(date + "/01");
    Series fiscal =
        getSerialock().series(newKey(), 1).format("{FY}-{n}").yearStart(MonthDay.of(1, 1));
    assertThat(fiscal.on(date).next()).isEqualTo(date.getYear() + "-1");
  }

  @Test
  void seedsKnowTheFiscalYearAndTheDate() {
    LocalDate today = LocalDate.now(ZoneOffset.UTC);
    // Far from today, and never the first of January.
    LocalDate start = today.minusMonths(today.getMonth() == Month.JULY ? 5 : 6).withDayOfMonth(1);
    String latest = start.getYear() + "/41";
    Series fiscal =
        getSerialock().series(newKey(), 2).format("{FY}/{n}").yearStart(MonthDay.from(start));
    assertThat(fiscal.seededBy(() -> latest, 0).next()).isEqualTo(start.getYear() + "/42");

    Series daily = getSerialock().series(newKey(), 2).format("{yyyy-MM-dd}/{n}");
    daily.on(start).seed("41", 0);
    assertThat(daily.on(start).next()).isEqualTo(start + "/42");
    assertThat(daily.next()).endsWith("/01");
  }

  @Test
  void idsIncreaseFromTheirSeed() {
    Ids ids = getSerialock().ids(newKey()).epoch(Instant.parse("2020-01-01T00:00:00Z"));
    long first = ids.next();
    ids.seed(first + 1000);
    assertThat(ids.next(3)).hasSize(3).isSorted().allMatch(id -> id > first + 1000);
  }

  @Test
  void bufferedIdsAreUniqueAcrossThreadsAndSources() throws Exception {
    Ids ids = getSerialock().ids(newKey());
    BufferedIds shared = ids.buffered(50);
    List<List<Long>> issued =
        runConcurrently(
            8,
            () ->
                Stream.of(
                        Stream.generate(shared::next).limit(200),
                        Stream.generate(ids.buffered(7)::next).limit(20),
                        Stream.of(ids.next()))
                    .flatMap(each -> each)
                    .toList());
    assertThat(issued.stream().flatMap(List::stream).distinct()).hasSize(8 * 221);
    assertThat(issued.getFirst().subList(0, 200)).isSorted();
  }

  @Test
  void errorsAreTyped() {
    Series tiny = getSerialock().series(newKey(), 1).format("{n}").start(9);
    tiny.next();
    assertThatThrownBy(tiny::next).isInstanceOf(SerialockException.Full.class);
    assertThatThrownBy(getSerialock().series(newKey(), 99)::next)
        .isInstanceOf(SerialockException.Refused.class)
        .hasMessageContaining("width");
    assertThatThrownBy(() -> App.call("SERIAL.NEXT", newKey(), 3, "SEEDED"))
        .isInstanceOf(SerialockException.NoSeed.class);
  }

  private static Series createDailySeries() {
    return getSerialock().series(newKey(), 2).format("{yyyy-MM-dd}/{n}");
  }
}
