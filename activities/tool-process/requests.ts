import { subscribe } from "node:diagnostics_channel";
import type { ClientRequest } from "node:http";

const SAFE_METHODS = ["GET", "HEAD", "OPTIONS"];

/** Tells of each HTTP request of this process that may change something, once it has a connection to go out on. */
export function onRequestSent(listener: () => void): void {
  subscribe("undici:client:sendHeaders", (message) => {
    if (!SAFE_METHODS.includes((message as { request: { method: string } }).request.method)) listener();
  });
  subscribe("http.client.request.start", (message) => {
    const { method, socket } = (message as { request: ClientRequest }).request;
    if (SAFE_METHODS.includes(method)) return;
    if (socket?.pending) socket.once("connect", listener);
    else listener();
  });
}
