// While the stack is down, any user can listen on its ports, and leave a service worker, a cached script or an open
// page in the owner's browser. Those have all the rights of their origin. So each start serves its pages under an
// origin that nobody could know before, and the address that lasts only sends browsers there.
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import type { IncomingMessage, RequestListener } from "node:http";
import { type AddressInfo, createServer, type Server, type Socket } from "node:net";
import { errorCode } from "../../../../core/errors.ts";
import { note } from "../watchdog.ts";

export interface Site {
  /** Of the address that lasts, on 127.0.0.1. */
  port: number;
  /** Where its pages are until the stack stops. */
  origin: string;
}

/** Gives `accept` paused sockets. Rejects with EADDRINUSE if the port is taken. */
export async function openSite(port: number, accept: (socket: Socket) => void): Promise<Site & Disposable> {
  const servers: Server[] = [];
  const close = () => servers.forEach((server) => server.close());
  const listen = async (host: string, wanted: number) => {
    const server = createServer({ pauseOnConnect: true }, accept);
    await once(server.listen(wanted, host), "listening");
    servers.push(server.on("error", (error) => note(`Port ${port} could not take a connection: ${error.message}`)));
    return (server.address() as AddressInfo).port;
  };
  try {
    await listen("127.0.0.1", port);
    // Safari does not resolve the names below localhost.
    if (process.platform === "darwin")
      return { port, origin: `http://127.0.0.1:${await listen("127.0.0.1", 0)}`, [Symbol.dispose]: close };
    // Browsers look for such a name at ::1 first.
    await listen("::1", port).catch((error: unknown) => {
      if (errorCode(error) !== "EADDRNOTAVAIL" && errorCode(error) !== "EAFNOSUPPORT") throw error;
    });
    return { port, origin: `http://${randomBytes(8).toString("hex")}.localhost:${port}`, [Symbol.dispose]: close };
  } catch (error) {
    close();
    throw error;
  }
}

/** Lets `serve` answer the site's own pages, links that lead to them, and programs that are no browser. */
export function ownPagesOnly(site: Site, serve: RequestListener): RequestListener {
  return (request, response) => {
    const verdict = judge(site, request);
    if (verdict === "serve") return serve(request, response);
    response.setHeader("cache-control", "no-store");
    if (verdict === "refuse") {
      response.writeHead(403, { "content-type": "text/plain" });
      response.end(`This server answers only its own pages. Open http://127.0.0.1:${site.port}.\n`);
    } else {
      // A browser asks for its service worker's script again after each visit, and so is rid of it.
      response.writeHead(307, { location: site.origin + request.url, "clear-site-data": '"storage"' }).end();
    }
  };
}

export function judge(
  { port, origin }: Site,
  { method, url, headers }: Pick<IncomingMessage, "method" | "url" | "headers">,
): "serve" | "redirect" | "refuse" {
  const { host, "sec-fetch-site": from, "sec-fetch-dest": purpose } = headers;
  if (!url?.startsWith("/")) return "refuse";
  if (`http://${host}` === origin) {
    const isOwn = from === undefined || from === "same-origin" || (method === "GET" && purpose === "document");
    return isOwn && (headers.origin ?? origin) === origin ? "serve" : "refuse";
  }
  // The origin of an earlier start leads on too. Any other is a name that was pointed at this machine.
  if (/^(?:127\.0\.0\.1|(?:\w+\.)?localhost):(\d+)$/.exec(host ?? "")?.[1] !== String(port)) return "refuse";
  const isBrowser = from !== undefined || headers.origin !== undefined || headers["user-agent"]?.startsWith("Mozilla/");
  if (!isBrowser) return "serve";
  return method === "GET" && headers.origin === undefined ? "redirect" : "refuse";
}
