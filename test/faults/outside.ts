import { EventEmitter, once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import type { Random } from "./random.ts";

export type Outside = Awaited<ReturnType<typeof startOutside>>;

interface Request {
  /** A command's `post`, the name of a tool, or a compensation's `undo`. */
  action: string;
  token: string;
  /** The step of the call. An undo has that of the call which it takes back. */
  key?: string;
  /** The pid of the handler's worker. */
  worker?: number;
  /** It was not refused. Its answer may have been lost all the same. */
  isDone: boolean;
  at: Date;
}

/** The world outside. It acts at once and answers slowly, so that faults come between an action and its answer. */
export async function startOutside({ between }: Random) {
  const requests: Request[] = [];
  const unanswered = new Set<Request>();
  const arrivals = new EventEmitter();
  let isReliable = true;

  async function serve(incoming: IncomingMessage, response: ServerResponse) {
    const { pathname, searchParams: query } = new URL(incoming.url, "http://localhost");
    const [, action, token] = pathname.split("/");
    const [key, worker] = [query.get("key")?.replace(/-undo$/, ""), Number(query.get("worker")) || undefined];
    const luck = isReliable || action === "post" ? 100 : between(1, 100);
    const [isRefused, isAnswerLost] = [luck <= (action === "undo" ? 35 : 5), luck > 40 && luck <= 45];
    const request = { action, token, key, worker, isDone: !isRefused, at: new Date() };
    requests.push(request);
    unanswered.add(request);
    arrivals.emit(action, request);
    if (!isReliable) await sleep(between(200, 900));
    unanswered.delete(request);
    if (isAnswerLost) response.destroy();
    else response.writeHead(isRefused ? 409 : 200).end();
  }
  const server = createServer((incoming, response) => void serve(incoming, response));
  await once(server.listen(0, "127.0.0.1"), "listening");

  return {
    port: (server.address() as AddressInfo).port,
    requests,
    unanswered,
    /** From now on it is slow, refuses some requests and loses some answers. */
    becomeUnreliable: () => void (isReliable = false),
    /** A compensation that is under way, or the next to arrive in that time. */
    async undoWithin(timeoutMs: number): Promise<Request | undefined> {
      const now = [...unanswered].find(({ action }) => action === "undo");
      return now ?? (await once(arrivals, "undo", { signal: AbortSignal.timeout(timeoutMs) }).catch(() => []))[0];
    },
    stop: () => server.close(),
  };
}
