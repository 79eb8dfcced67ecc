import { randomBytes, randomInt } from "node:crypto";
import { createServer } from "node:net";
import { z } from "zod";
import { readJson } from "../../files.ts";
import { directoryId, layout } from "../home.ts";

const addressesSchema = z.object({
  homeId: z.string(),
  /** Sets this home's Postgres apart from every other, including that of a deleted home at the same path. */
  token: z.string().regex(/^[\da-f]+$/),
  temporalPort: z.int(),
  uiPort: z.int(),
});

/** Kept across restarts, so that links to the UI and connected programs go on working. */
export type Addresses = z.infer<typeof addressesSchema>;

export function rememberedAddresses(home: string): Addresses {
  const homeId = directoryId(home);
  const saved = readJson(layout(home).addresses, addressesSchema);
  if (saved?.homeId === homeId) return saved;
  return { homeId, token: randomBytes(6).toString("hex"), temporalPort: randomPort(), uiPort: randomPort() };
}

/** `preferred` if it is free, else another. */
export async function freePort(preferred: number, reserved?: number): Promise<number> {
  for (let port = preferred, tries = 0; tries < 100; port = randomPort(), tries++) {
    if (port !== reserved && (await canListen(port))) return port;
  }
  throw new Error("no port of 127.0.0.1 is free to listen on.");
}

/** Below the ephemeral range, where any outgoing connection could take the port while Temporal is down. */
function randomPort(): number {
  return randomInt(20_000, 32_768);
}

function canListen(port: number): Promise<boolean> {
  return new Promise((resolve) => {
    const server = createServer((socket) => socket.destroy());
    server.once("error", () => resolve(false));
    server.listen(port, "127.0.0.1", () => server.close(() => resolve(true)));
  });
}
