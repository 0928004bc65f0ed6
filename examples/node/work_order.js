// Files a work order under the next number of the day, and recovers by itself if Redis has lost
// its disk.
//
//   node work_order.js shop.db "Fix the lift"
import { DatabaseSync } from "node:sqlite";
import { close, serialock } from "./connect.js";

// The latest day, then its highest number. max(number) compares text, and puts 999 above 1000.
const LATEST = `
  SELECT number FROM work_orders
  ORDER BY substr(number, 1, 10) DESC, CAST(substr(number, 11) AS DECIMAL(19)) DESC LIMIT 1`;

const [file, title] = process.argv.slice(2);
using db = new DatabaseSync(file);
db.exec("CREATE TABLE IF NOT EXISTS work_orders (number TEXT PRIMARY KEY, title TEXT)");

// When Redis has no record of WT, the series continues 100 above the latest stored number. That
// margin skips the numbers that other processes hold but have not committed.
const numbers = serialock.series("WT", 7, {
  seededBy: () => db.prepare(LATEST).get()?.number?.toString(),
});
const number = await numbers.next();
db.prepare("INSERT INTO work_orders VALUES (?, ?)").run(number, title);
console.log(number);
await close();
