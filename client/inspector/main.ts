// The inspector's process. The supervisor holds the port, and passes each connection on.
import { createServer } from "node:http";
import { Socket } from "node:net";
import { getRequestListener } from "@hono/node-server";
import { errorMessage } from "../../core/errors.ts";
import { readInspectorAddress } from "../../store/settings/addresses.ts";
import type { Variables } from "../../store/settings/credentials.ts";
import { readSettings } from "../../store/settings/settings.ts";
import { connect, type Drover } from "../sdk/drover.ts";
import { wantedBuild } from "../stack/build.ts";
import { repair } from "../stack/start.ts";
import { ownPagesOnly } from "../stack/parts/front/origin.ts";
import { createInspector } from "./server.ts";

const IDLE_MS = 5 * 60_000;
/** Lent keys are only in this process's memory, and should last for a day's work. */
const IDLE_WITH_KEYS_MS = 8 * 3_600_000;

const settings = readSettings(process.env);
const { home } = settings;
const { port, origin, token } = readInspectorAddress(home) ?? {};
if (!port || !origin || !token) throw new Error(`The stack in ${home} has no address for its inspector.`);

const env: Variables = { ...process.env };
let idleMs = IDLE_MS;
let connection: Promise<Drover> | undefined;

const app = createInspector({
  token,
  drover: () =>
    (connection ??= connect({ env, startWorker: false }).catch((error: unknown) => {
      connection = undefined;
      throw error;
    })),
  onKeys(keys) {
    if (Object.keys(keys).length === 0) return;
    // As a whole, so that one shell's key never goes to another's base URL.
    for (const name of Object.keys(env)) delete env[name];
    Object.assign(env, keys, process.env);
    idleMs = IDLE_WITH_KEYS_MS;
  },
});
const answer = getRequestListener(app.fetch);
const server = createServer(ownPagesOnly({ port, origin }, (request, response) => void answer(request, response)));

let openSockets = 0;
let idleTimer: NodeJS.Timeout | undefined;
process.on("message", (_, socket) => {
  if (!(socket instanceof Socket)) return;
  openSockets++;
  clearTimeout(idleTimer);
  socket.once("close", () => {
    if (--openSockets === 0) idleTimer = setTimeout(() => process.exit(0), idleMs);
  });
  server.emit("connection", socket);
});
// A supervisor that stops kills this process first, so this one has died. The runs go on, and `drover ui` opens the page again.
process.on("disconnect", () => {
  if (openSockets === 0 || settings.hasExternalWorkers || wantedBuild(home) === undefined) process.exit(0);
  console.log("The supervisor has died while the inspector was open. Starting the stack again.");
  void repair(settings, console.log)
    .catch((error: unknown) => console.error(errorMessage(error)))
    .finally(() => process.exit(0));
});
if (!process.connected) process.exit(0);
