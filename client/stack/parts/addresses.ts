import { randomBytes, randomInt } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";
import { z } from "zod";
import { errorCode } from "../../../core/errors.ts";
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

/** Has `listen` take `preferred`, or other ports if that is in use or `reserved`. */
export async function claimPort<Claimed>(
  preferred: number,
  listen: (port: number) => Claimed | Promise<Claimed>,
  { reserved, another = randomPort }: { reserved?: number; another?: () => number } = {},
): Promise<Claimed> {
  for (let port = preferred, tries = 0; tries < 100; port = another(), tries++) {
    try {
      if (port !== reserved) return await listen(port);
    } catch (error) {
      if (errorCode(error) !== "EADDRINUSE") throw error;
    }
  }
  throw new Error("no port of 127.0.0.1 is free to listen on.");
}

/** `preferred` if it is free, else another. */
export function freePort(preferred = randomPort(), reserved?: number): Promise<number> {
  const tryOut = async (port: number) => {
    const server = createServer((socket) => socket.destroy());
    await once(server.listen(port, "127.0.0.1"), "listening");
    await once(server.close(), "close");
    return port;
  };
  return claimPort(preferred, tryOut, { reserved });
}

/** Below the ephemeral range, where any outgoing connection could take the port while the stack is down. */
export function randomPort(): number {
  return randomInt(20_000, 32_768);
}
