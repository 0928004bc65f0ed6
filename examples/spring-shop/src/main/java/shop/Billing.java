package shop;

import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.scheduling.annotation.Scheduled;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RestController;
import serialock.job.JobRun;
import serialock.job.RunOnce;

/** An hourly job that runs on one of the copies. */
@RestController
class Billing {
  private final JdbcClient db;

  Billing(JdbcClient db) {
    this.db = db;
  }

  /** A request runs it too, but only if this hour has not been billed. */
  @PostMapping("/billing")
  @Scheduled(cron = "0 0 * * * *", zone = "UTC")
  @RunOnce("billing")
  void bill() {
    String hour = JobRun.current().tick().toString();
    db.sql("INSERT INTO bills SELECT ?, count(*) FROM work_orders").param(hour).update();
  }
}
