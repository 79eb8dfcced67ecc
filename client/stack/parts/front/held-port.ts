import net from "node:net";
import { getSystemErrorName } from "node:util";

/** A bound socket, which `server.listen` takes and a child can inherit. */
export interface HeldPort {
  port: number;
  fd: number;
  getsockname(address: object): number;
  close(): void;
}

type CreateHandle = (host: string, port: number, family: 4) => HeldPort | number;

/** Node has no public way to bind a port without accepting its connections. This is the one that its cluster uses. */
export function holdPort(port: number): HeldPort {
  const handle = (net as unknown as { _createServerHandle: CreateHandle })._createServerHandle("127.0.0.1", port, 4);
  // libuv keeps the news of a taken port for the next call.
  const error = typeof handle === "number" ? handle : handle.getsockname({});
  if (typeof handle !== "number") {
    if (error === 0) return Object.assign(handle, { port });
    handle.close();
  }
  const code = getSystemErrorName(error);
  throw Object.assign(new Error(`Cannot bind port ${port}: ${code}`), { code });
}
