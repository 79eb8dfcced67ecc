import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo, Server, Socket } from "node:net";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const closers: (() => void)[] = [];
afterAll(() => closers.forEach((close) => close()));

/** Listens on a free port of loopback until the test file ends. `sockets` has every connection it ever accepted. */
export async function listen<Kind extends Server>(server: Kind) {
  const sockets: Socket[] = [];
  server.on("connection", (socket) => sockets.push(socket.on("error", () => {})));
  closers.push(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;
  return { server, sockets, port, host: `127.0.0.1:${port}`, url: `http://127.0.0.1:${port}` };
}

/** A web server that keeps each request, and answers once it has read the body. */
export async function site(answer: RequestListener = (_, response) => response.end("hello")) {
  const requests: { method?: string; url?: string; headers: Record<string, unknown>; body: string }[] = [];
  const server = createServer((request, response) => {
    const { method, url, headers } = request;
    text(request).then(
      (body) => {
        requests.push({ method, url, headers, body });
        answer(request, response);
      },
      () => {},
    );
  });
  return { ...(await listen(server)), requests };
}

export async function until(condition: () => unknown) {
  for (let tries = 0; !(await condition()); tries++) {
    if (tries > 6000) throw new Error(`Never true: ${String(condition)}`);
    await sleep(10);
  }
}
