// Bills once an hour, however many machines run it. Put it in the crontab of each:
//
//   0 * * * * node billing_job.js
import { close, serialock } from "./connect.js";

await serialock.runOnce("billing", { cron: "0 * * * *" }, ({ tick }) => {
  // The tick is the hour to bill, whatever this machine's clock says.
  console.log(`billing ${tick.getTime()}`);
});
await close();
