// The package's tests, on the deployment that the environment names: see examples/node/connect.js.
import { after } from "node:test";
import { close } from "../../../examples/node/connect.js";
import { admin } from "./support.js";
import "./locks.js";
import "./commands.js";

after(async () => {
  admin.disconnect();
  await close();
});
