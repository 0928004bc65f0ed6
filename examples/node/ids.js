// Prints two IDs as JSON. They are above 2^53, where a JSON number would be rounded, so it sends
// each bigint as a string.
//
//   node ids.js
import { close, serialock } from "./connect.js";

const ids = serialock.ids("message");
console.log(JSON.stringify([await ids.next(), await ids.next()].map(String)));
await close();
