package checks;

import io.r2dbc.spi.ConnectionFactories;
import io.r2dbc.spi.ConnectionFactory;
import jakarta.persistence.Entity;
import jakarta.persistence.EntityManager;
import jakarta.persistence.EntityManagerFactory;
import jakarta.persistence.Id;
import jakarta.persistence.PersistenceContext;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import javax.sql.DataSource;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.CachePut;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.Primary;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DriverManagerDataSource;
import org.springframework.jdbc.support.JdbcTransactionManager;
import org.springframework.orm.jpa.JpaTransactionManager;
import org.springframework.orm.jpa.LocalContainerEntityManagerFactoryBean;
import org.springframework.orm.jpa.persistenceunit.PersistenceManagedTypes;
import org.springframework.orm.jpa.vendor.HibernateJpaVendorAdapter;
import org.springframework.r2dbc.connection.R2dbcTransactionManager;
import org.springframework.r2dbc.core.DatabaseClient;
import org.springframework.transaction.annotation.EnableTransactionManagement;
import org.springframework.transaction.annotation.Isolation;
import org.springframework.transaction.annotation.Propagation;
import org.springframework.transaction.annotation.Transactional;
import reactor.core.publisher.Mono;
import serialock.lock.Locked;

/** A table of counters in PostgreSQL, through JDBC, JPA and R2DBC. */
@EnableAutoConfiguration
@EnableTransactionManagement
@EnableCaching
@Import({Database.Counters.class, Database.Callers.class})
class Database {
  private static final String ADDRESS =
      "127.0.0.1:" + Integer.getInteger("port.postgres") + "/postgres";

  static final String JDBC_URL = "jdbc:postgresql://" + ADDRESS;

  private final DataSource dataSource = new DriverManagerDataSource(JDBC_URL, "postgres", "");
  private final ConnectionFactory connections =
      ConnectionFactories.get("r2dbc:postgresql://postgres@" + ADDRESS);

  @Entity(name = "counter")
  static class Counter {
    @Id String id;
    int total;
  }

  /** Each increment reads and then writes, so it loses updates without a lock. */
  static class Counters {
    private final JdbcTemplate jdbc;
    private final DatabaseClient r2dbc;
    @PersistenceContext private EntityManager entities;

    Counters(JdbcTemplate jdbc, DatabaseClient r2dbc) {
      this.jdbc = jdbc;
      this.r2dbc = r2dbc;
    }

    public int read(String id) {
      return jdbc.queryForObject("SELECT total FROM counter WHERE id = ?", Integer.class, id);
    }

    public void write(String id, int total) {
      jdbc.update(
          "INSERT INTO counter VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET total = excluded.total",
          id,
          total);
    }

    @Locked(value = "#id", waitFor = "60s")
    public void incrementWithJdbc(String id) {
      write(id, read(id) + 1);
    }

    @Locked(value = "#id", waitFor = "60s")
    public void incrementWithJpa(String id) {
      entities.find(Counter.class, id).total++;
    }

    @Locked(value = "#id", waitFor = "60s")
    public Mono<Void> incrementWithR2dbc(String id) {
      return r2dbc
          .sql("SELECT total FROM counter WHERE id = $1")
          .bindValues(List.of(id))
          .mapValue(Integer.class)
          .one()
          .flatMap(total ->
              r2dbc
                  .sql("UPDATE counter SET total = $1 WHERE id = $2")
                  .bindValues(List.of(total + 1, id))
                  .then());
    }

    @Locked(value = "#id", waitFor = "60s")
    @Transactional(isolation = Isolation.REPEATABLE_READ)
    public void incrementInOwnTransaction(String id, Runnable beforeCommit) {
      write(id, read(id) + 1);
      beforeCommit.run();
    }

    @Cacheable(cacheNames = "counters", sync = true)
    public int readCached(String id) {
      return read(id);
    }

    @Cacheable(cacheNames = "counters", sync = true)
    public CompletableFuture<Integer> readCachedAsync(String id) {
      return CompletableFuture.completedFuture(read(id));
    }

    @Cacheable("counters")
    public int readCachedWithoutSync(String id) {
      return read(id);
    }

    @CacheEvict(cacheNames = "counters", key = "#id")
    public void writeAndEvict(String id, int total) {
      write(id, total);
    }

    @CacheEvict(cacheNames = "counters", allEntries = true)
    public void writeAndClear(String id, int total) {
      write(id, total);
    }

    @CachePut(cacheNames = "counters", key = "#id")
    public int writeAndPut(String id, int total) {
      write(id, total);
      return total;
    }
  }

  static class Callers {
    @Transactional
    public void runWithJdbc(Runnable work) {
      work.run();
    }

    @Transactional(propagation = Propagation.REQUIRES_NEW)
    public void runInNewTransaction(Runnable work) {
      work.run();
    }

    @Transactional(propagation = Propagation.NESTED)
    public void runWithSavepoint(Runnable work) {
      work.run();
    }

    @Transactional("jpaTransactions")
    public void runWithJpa(Runnable work) {
      work.run();
    }

    @Transactional("r2dbcTransactions")
    public Mono<Void> runWithR2dbc(Mono<Void> work) {
      return work;
    }
  }

  @Bean
  JdbcTemplate jdbc() {
    var jdbc = new JdbcTemplate(dataSource);
    jdbc.execute("CREATE TABLE IF NOT EXISTS counter (id text PRIMARY KEY, total int NOT NULL)");
    return jdbc;
  }

  @Bean
  DatabaseClient r2dbc() {
    return DatabaseClient.create(connections);
  }

  @Bean
  LocalContainerEntityManagerFactoryBean entityManagerFactory() {
    var factory = new LocalContainerEntityManagerFactoryBean();
    factory.setDataSource(dataSource);
    factory.setJpaVendorAdapter(new HibernateJpaVendorAdapter());
    factory.setManagedTypes(PersistenceManagedTypes.of(Counter.class.getName()));
    return factory;
  }

  @Bean
  @Primary
  JdbcTransactionManager jdbcTransactions() {
    return new JdbcTransactionManager(dataSource);
  }

  @Bean
  JpaTransactionManager jpaTransactions(EntityManagerFactory factory) {
    return new JpaTransactionManager(factory);
  }

  @Bean
  R2dbcTransactionManager r2dbcTransactions() {
    return new R2dbcTransactionManager(connections);
  }
}
