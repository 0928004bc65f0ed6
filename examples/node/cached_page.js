// Ten readers request each page concurrently, and the database is queried once.
//
//   node cached_page.js shop.db home no-such-page
import { DatabaseSync } from "node:sqlite";
import { close, serialock } from "./connect.js";

const [file, ...slugs] = process.argv.slice(2);
using db = new DatabaseSync(file);
db.exec("CREATE TABLE IF NOT EXISTS pages (slug TEXT PRIMARY KEY, html TEXT)");
const pages = serialock.cache({ stale: Temporal.Duration.from({ minutes: 1 }) });

/** @param {string} slug */
function getPage(slug) {
  return pages.get(`page:${slug}`, () => {
    console.log(`loading ${slug}`);
    // Null is cached too, for 30 s.
    return db.prepare("SELECT html FROM pages WHERE slug = ?").get(slug)?.html ?? null;
  });
}

for (const slug of slugs) {
  for (const html of await Promise.all(Array.from({ length: 10 }, () => getPage(slug)))) {
    console.log(html ?? "404");
  }
}
await close();
