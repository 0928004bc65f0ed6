package checks;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.LocalTime;
import java.util.Arrays;
import java.util.Date;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.CachePut;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.interceptor.SimpleKey;

class CacheTest {
  static class Pages {
    @Cacheable(cacheNames = "pages", key = "#name", sync = true)
    public String read(String name, Supplier<String> load) {
      return load.get();
    }

    @Cacheable(cacheNames = "pages", key = "#name")
    public String readUnsynced(String name, Supplier<String> load) {
      return load.get();
    }

    @CachePut(cacheNames = "pages", key = "#name")
    public String write(String name, String body) {
      return body;
    }

    @CacheEvict("pages")
    public void evict(String name) {}

    @CacheEvict(cacheNames = "pages", allEntries = true)
    public void clear() {}
  }

  private final Pages pages = App.getBean(Pages.class);
  private final String name = App.newKey();

  @Test
  void oneReaderLoadsForAll() throws Exception {
    AtomicInteger loads = new AtomicInteger();
    Supplier<String> slow =
        () -> {
          LockSupport.parkNanos(200_000_000);
          return "页" + loads.incrementAndGet();
        };
    assertThat(App.runConcurrently(32, () -> pages.read(name, slow))).containsOnly("页1");
  }

  @Test
  void putsAndEvictionsAreSeen() {
    pages.write(name, "put");
    assertThat(pages.read(name, () -> "loaded")).isEqualTo("put");
    assertThat(pages.readUnsynced(name, () -> "loaded")).isEqualTo("put");
    pages.evict(name);
    assertThat(pages.readUnsynced(name, () -> null)).isNull();
    assertThat(pages.read(name, () -> "loaded")).isNull();
  }

  @Test
  @Tag("once")
  void differentKeysGetDifferentEntries() {
    record Pair(String first, String second) {}

    List<Object> keys =
        List.of(
            List.of("tea, green"),
            List.of("tea", "green"),
            List.of("tea,green"),
            "[tea,green]",
            "\\[tea,green]",
            List.of(List.of("tea"), "green"),
            List.of(),
            List.of(""),
            Arrays.asList((Object) null),
            List.of("null"),
            new SimpleKey("a, b", "c"),
            new SimpleKey("a", "b, c"),
            new Pair("a, second=b", "c"),
            new Pair("a", "b, second=c"),
            Map.of("a", "b=c"),
            Map.of("a=b", "c"),
            new int[] {1, 2},
            new Date(1),
            new Date(2),
            LocalTime.of(1, 2, 3),
            LocalTime.of(1, 2, 4));
    Cache cache = App.getBean(CacheManager.class).getCache(name);
    keys.forEach(key -> cache.put(key, keys.indexOf(key)));
    assertThat(keys).allMatch(key -> cache.get(key, Integer.class) == keys.indexOf(key));

    cache.put(new LinkedHashSet<>(List.of("x", "y")), "set");
    assertThat(cache.get(new LinkedHashSet<>(List.of("y", "x")), String.class)).isEqualTo("set");
  }

  @Test
  void clearingReachesEveryNode() {
    List<String> names = Stream.generate(App::newKey).limit(20).toList();
    names.forEach(each -> pages.write(each, "old"));
    pages.clear();
    assertThat(names).allMatch(each -> pages.read(each, () -> "new").equals("new"));
  }

  @Test
  void failedOrInvalidatedLoadStoresNothing() {
    assertThatThrownBy(() -> pages.read(name, () -> "".substring(1)))
        .isInstanceOf(IndexOutOfBoundsException.class);
    Supplier<String> invalidated =
        () -> {
          pages.evict(name);
          return "old";
        };
    assertThat(pages.read(name, invalidated)).isEqualTo("old");
    assertThat(pages.read(name, () -> "new")).isEqualTo("new");
  }
}
