import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { open } from "node:fs/promises";
import { createServer, type Socket } from "node:net";
import type { Workspace } from "../../workspace/workspace.ts";
import type { RelayInput } from "./inside/relay.ts";
import { runProgram } from "./program.ts";

/**
 * A connection from the worker to a port of the sandbox's own loopback, or undefined if none could be made. The
 * sandbox connects to the worker, so the worker never follows a path that the agent could have replaced.
 */
export async function connectToService(
  fork: Workspace,
  port: number,
  limits: { timeoutMs: number; signal: AbortSignal },
): Promise<Socket | undefined> {
  const input: RelayInput = { port, socketName: randomUUID() };
  await using folder = await open(fork.tmpDirectory);
  // A socket's path may have about 100 bytes, and the folder's own may have more.
  const server = createServer().listen(`/proc/self/fd/${folder.fd}/${input.socketName}`);
  try {
    await once(server, "listening");
    const accepted = once(server, "connection") as Promise<[Socket]>;
    const ended = runProgram(fork, { program: "relay", input, ...limits }).then(() => []);
    const [socket] = await Promise.race([accepted, ended]);
    return socket;
  } finally {
    server.close();
  }
}
