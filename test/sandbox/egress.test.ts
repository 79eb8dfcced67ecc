import { once } from "node:events";
import { createServer as createHttpServer } from "node:http";
import { connect, createServer, type Socket } from "node:net";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { execa } from "execa";
import { systemDialer } from "../../activities/network/dialer.ts";
import { Egress } from "../../activities/network/egress.ts";
import { MAX_CONNECTIONS } from "../../activities/network/firewall.ts";
import type { EgressOptions } from "../../activities/network/policy.ts";
import type { Connection } from "../../core/sandbox/hosts.ts";
import { listen, site, until } from "../support/network.ts";

const PUBLIC = "93.184.216.34";

function recorder(admit = async (): Promise<string | undefined> => undefined) {
  const records: Connection[] = [];
  const refused = (connection: Connection) => void records.push(connection);
  return { records, refused, admit: (connection: Connection) => (refused(connection), admit()) };
}

/** An egress whose resolver knows only `names`, and whose dialer connects only to the test's own `servers`. */
async function start({
  names = {},
  servers = [],
  relayTo,
  ...options
}: Partial<EgressOptions> & { names?: Record<string, string[]>; servers?: { port: number }[]; relayTo?: number }) {
  const resolved: string[] = [];
  const dialled: string[] = [];
  const egress = new Egress({
    network: [],
    fetchOnly: [],
    forbidden: [],
    env: {},
    ...options,
    dialer: {
      async resolve(name) {
        resolved.push(name);
        return names[name] ?? Promise.reject(Object.assign(new Error(), { code: "ENOTFOUND" }));
      },
      async dial(addresses, port, signal) {
        dialled.push(`${addresses.join()} ${port}`);
        if (addresses[0] !== "127.0.0.1" || !servers.some((server) => server.port === port)) throw new Error("no line");
        return systemDialer.dial(["127.0.0.1"], port, signal);
      },
    },
  });
  const listener = recorder();
  egress.setListener(listener);
  const via = relayTo ? ({ type: "relay", port: relayTo } as const) : ({ type: "proxy" } as const);
  const door = await listen(createServer({ pauseOnConnect: true }, (socket) => egress.accept(socket, via)));
  const open = () => connect(door.port, "127.0.0.1").on("error", () => {});
  const send = (bytes: string) => {
    const socket = open();
    socket.write(bytes);
    return text(socket);
  };
  return {
    egress,
    door,
    open,
    send,
    resolved,
    dialled,
    records: listener.records,
    tunnel: (authority: string, early = "") => send(`CONNECT ${authority} HTTP/1.1\r\n\r\n${early}`),
    curl: (...args: string[]) => execa("curl", ["-sS", "--noproxy", "", "-x", door.url, ...args], { reject: false }),
  };
}

const echo = () => listen(createServer({ allowHalfOpen: true }, (socket) => socket.pipe(socket)));
const reply = async (socket: Socket) => String((await once(socket, "data"))[0]);
const GET = "GET / HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n";

describe("plain requests", () => {
  test("each one on a kept-alive connection is judged, and recorded without its secrets", async () => {
    const [granted, other] = [await site(), await site()];
    const { curl, records, door } = await start({ fetchOnly: [granted.host], servers: [granted, other] });
    const { stdout } = await curl("-d", "abc", `http://me:pw@${granted.host}/a?key=k`, other.url, `${granted.url}/b`);

    expect(door.sockets).toHaveLength(1);
    expect(stdout).toMatch(new RegExp(`^helloDrover: .*--allow-host ${other.host}, or under grants.network.\nhello$`));
    expect(other.sockets).toEqual([]);
    expect(granted.requests[0]).toMatchObject({ url: "/a?key=k", body: "abc" });
    expect(records).toMatchObject([
      { protocol: "http", method: "POST", path: "/a", status: 200, bytesSent: 3, bytesReceived: 5, isHarmless: false },
      { port: other.port, isHarmless: true, refusal: expect.stringContaining("--allow-host") },
      { path: "/b", status: 200 },
    ]);
    expect(JSON.stringify(records)).not.toMatch(/key=|pw/);
  });

  test("the server sees the judged host, no header of the proxy's, and a chunked body whole", async () => {
    const server = await site((_, response) => response.setHeader("set-cookie", ["a=1", "b=2"]).end());
    const { curl } = await start({ network: [server.host], servers: [server] });
    const headers = ["Host: elsewhere.example", "Transfer-Encoding: chunked", "Expect: 100-continue"];
    const { stdout } = await curl("-i", "-XGET", "-dabc", "-Ua:b", ...headers.map((each) => `-H${each}`), server.url);

    expect(server.requests).toMatchObject([{ method: "GET", body: "abc", headers: { host: server.host } }]);
    expect(Object.keys(server.requests[0]!.headers).join()).not.toMatch(/proxy|expect/);
    expect(stdout).toContain("set-cookie: a=1\r\nset-cookie: b=2");
  });

  test("a long path is recorded without the segment that does not fit", async () => {
    const { curl, records } = await start({});
    await curl(`http://a.example/hooks/${"k".repeat(400)}`);
    expect(records).toMatchObject([{ path: "/hooks/…" }]);
  });

  test("a redirect is judged like any request", async () => {
    const server = await site((_, response) => response.writeHead(302, { location: "http://other.example/" }).end());
    const { curl, resolved } = await start({ network: [server.host], servers: [server] });
    expect((await curl("-L", server.url)).stdout).toContain("--allow-host other.example,");
    expect(resolved).toEqual([]);
  });

  test("an answer given before the body was read arrives", async () => {
    const server = await listen(createServer((socket) => socket.end("HTTP/1.1 413 No\r\nContent-Length: 0\r\n\r\n")));
    const socket = (await start({ network: [server.host], servers: [server] })).open();
    socket.write(`PUT ${server.url}/ HTTP/1.1\r\nContent-Length: 1000\r\n\r\nabc`);
    expect(await reply(socket)).toMatch(/^HTTP\/1.1 413/);
  });

  test.each([
    ["nonsense", "nonsense\r\n\r\n", "502", 0],
    ["nothing", "", "502", 0],
    ["an impossible status", "HTTP/1.1 007 Bond\r\n\r\n", "502", 0],
    ["an upgrade", "HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n", "502", 0],
    ["half a body", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n", "200", 18],
  ])("a server that answers with %s is not taken for a success", async (_, answer, status, curlExitCode) => {
    const server = await listen(createServer((socket) => socket.once("data", () => socket.end(answer))));
    const { curl, records } = await start({ network: [server.host], servers: [server] });
    const { stdout, exitCode } = await curl("-o/dev/null", "-w%{http_code}", server.url);
    expect([stdout, exitCode]).toEqual([status, curlExitCode]);
    expect(records).toMatchObject([{ isHarmless: false }]);
  });

  test.each([
    [GET, 400],
    ["GET https://a.example/ HTTP/1.1\r\nConnection: close\r\n\r\n", 400],
    ["CONNECT a.example HTTP/1.1\r\n\r\n", 400],
    ["CONNECT a.example:99999 HTTP/1.1\r\n\r\n", 400],
    ["\x16\x03\x01 not HTTP", 400],
    [`GET http://a.example/ HTTP/1.1\r\nX: ${"x".repeat(65_600)}`, 431],
  ])("bad request %# goes nowhere", async (request, status) => {
    const { send, resolved, records } = await start({ network: ["*"] });
    expect(await send(request)).toMatch(`HTTP/1.1 ${status}`);
    expect([resolved, records]).toEqual([[], []]);
  });
});

describe("addresses", () => {
  test("a name is resolved once, and only its public addresses are dialled", async () => {
    const names = { "a.example": ["10.0.0.1", PUBLIC] };
    const { tunnel, resolved, dialled, records } = await start({ network: ["*.example"], names });
    expect(await tunnel("A.example.:443")).toMatch(/^HTTP\/1.1 502/);
    expect([resolved, dialled]).toEqual([["a.example"], [`${PUBLIC} 443`]]);
    expect(records).toMatchObject([{ isHarmless: true, failure: "a.example:443 could not be reached: no line." }]);
  });

  test.each([
    ["127.0.0.1", "127.0.0.1:443"],
    ["::ffff:10.0.0.1", "10.0.0.1"],
    ["169.254.169.254", "169.254.169.254"],
    ["fd00::1", "[fd00::1]"],
  ])("a granted name that leads to %s needs the grant %s", async (address, rule) => {
    const names = { "a.example": [address] };
    const without = await start({ network: ["a.example", "*"], names });
    expect(await without.tunnel("a.example:443")).toMatch(/^HTTP\/1.1 403/);
    expect(without.records).toMatchObject([{ isHarmless: true, refusal: expect.stringContaining(rule) }]);
    expect(without.dialled).toEqual([]);

    const named = await start({ network: ["a.example", rule], names });
    await named.tunnel("a.example:443");
    expect(named.dialled).toHaveLength(1);
  });

  test.each(["localhost", "127.0.0.2", "0x7f.1", "0.0.0.0", "[::1]", "[::ffff:7f00:1]", "alias.example"])(
    "Drover's own port is refused as %s, even when granted",
    async (host) => {
      const { tunnel, dialled } = await start({
        network: ["*:7233", "localhost:7233", "127.0.0.2:7233", "0.0.0.0:7233"],
        forbidden: [{ host: "127.0.0.1", port: 7233 }],
        names: { "alias.example": [PUBLIC, "127.0.0.1"] },
      });
      expect(await tunnel(`${host}:7233`)).toMatch(/403[^]*one of Drover's own servers/);
      expect(dialled).toEqual([]);
    },
  );

  test("a remote server of Drover's is refused by name, alias and address, and its other ports are not", async () => {
    const names = { "db.example": [PUBLIC], "alias.example": [PUBLIC] };
    const forbidden = [{ host: "DB.example", port: 5432 }];
    const { tunnel, dialled } = await start({ network: ["*", "*:5432"], forbidden, names });
    for (const host of ["db.example", "alias.example", PUBLIC]) expect(await tunnel(`${host}:5432`)).toMatch("403");
    await tunnel("db.example:443");
    expect(dialled).toEqual([`${PUBLIC} 443`]);
  });
});

describe("admission", () => {
  test("nothing is resolved or dialled until the record is made", async () => {
    const server = await site();
    const network = [`a.example:${server.port}`, server.host];
    const proxy = await start({ network, servers: [server], names: { "a.example": ["127.0.0.1"] } });
    let release!: (value: undefined) => void;
    const listener = recorder(() => new Promise((resolve) => (release = resolve)));
    proxy.egress.setListener(listener);
    const answer = proxy.tunnel(network[0]!, GET);
    await until(() => listener.records.length === 1);
    await sleep(50);
    expect([proxy.resolved, proxy.dialled]).toEqual([[], []]);

    release(undefined);
    expect(await answer).toMatch(/^HTTP\/1.1 200 Connection[^]*hello$/);
    expect(listener.records).toMatchObject([{ protocol: "tunnel", bytesSent: GET.length, isHarmless: false }]);
  });

  test("an objection, a failed record, an ended step and no step all refuse", async () => {
    const { egress, tunnel, resolved } = await start({ network: ["a.example"] });
    const closed = { closedReason: "Commit a plan first." };
    for (const [listener, reason] of [
      [recorder(async () => "Denied."), "Denied."],
      [recorder(() => Promise.reject(new Error("at /secret/socket"))), "could not be recorded, so it was not made."],
      [recorder(async () => (egress.setListener(closed), undefined)), "The step ended before the connection was made."],
      [closed, closed.closedReason],
    ] as const) {
      egress.setListener(listener);
      expect(await tunnel("a.example:443")).toMatch(new RegExp(`^HTTP/1.1 403[^]*${reason}\n$`));
    }
    expect(resolved).toEqual([]);
  });

  test("a lasting connection is recorded in each step in which it sends, and waits between steps", async () => {
    const server = await echo();
    const { egress, open } = await start({ network: [server.host], servers: [server], relayTo: server.port });
    const socket = open();
    socket.write("one");
    expect(await reply(socket)).toBe("one");

    egress.setListener({ closedReason: "No step is running." });
    socket.write("two");
    await sleep(50);
    expect(server.sockets[0]!.bytesRead).toBe(3);
    const next = recorder();
    egress.setListener(next);
    expect(await reply(socket)).toBe("two");
    expect(next.records).toMatchObject([{ protocol: "tcp", bytesSent: 3, isHarmless: false }]);

    egress.setListener(recorder(async () => "Denied."));
    socket.write("three");
    await once(socket, "close");
    expect(server.sockets[0]!.bytesRead).toBe(6);
  });
});

describe("streams", () => {
  test("a relay carries megabytes both ways, also after the client has finished sending", async () => {
    const server = await echo();
    const { open, records } = await start({ network: [server.host], servers: [server], relayTo: server.port });
    const sent = "0123456789".repeat(500_000);
    expect((await text(open().end(sent))) === sent).toBe(true);
    expect(records).toMatchObject([{ host: "localhost", bytesSent: sent.length, bytesReceived: sent.length }]);
  });

  test("a client that does not read holds the server back, and its leaving closes the server's side", async () => {
    const megabyte = Buffer.alloc(2 ** 20);
    const server = await listen(createServer((socket) => Array.from({ length: 100 }, () => socket.write(megabyte))));
    const { open, records } = await start({ network: [server.host], servers: [server], relayTo: server.port });
    const socket = open();
    await until(() => records[0]?.bytesReceived);
    await sleep(300);
    expect(records[0]!.bytesReceived).toBeLessThan(40 * 2 ** 20);
    socket.resetAndDestroy();
    await until(() => server.sockets[0]!.destroyed);
  });

  test("connections are bounded, a closed one frees its place, and close ends the rest", async () => {
    const server = await echo();
    const { egress, open, tunnel } = await start({ network: [server.host], servers: [server] });
    const connectOne = async () => {
      const socket = open();
      socket.write(`CONNECT ${server.host} HTTP/1.1\r\n\r\n`);
      return { socket, answer: await reply(socket) };
    };
    const [first] = await Promise.all(Array.from({ length: MAX_CONNECTIONS }, connectOne));
    expect(await tunnel(server.host)).toContain("connections are open already");
    await once(first!.socket.end(), "close");
    expect((await connectOne()).answer).toMatch("200");
    egress.close();
    await until(() => server.sockets.every((socket) => socket.destroyed));
  });
});

test("the worker's own proxy carries granted traffic, with its password, and nothing else", async () => {
  const seen: unknown[] = [];
  const upstream = await listen(
    createHttpServer(({ url, headers }, response) => {
      seen.push([url, headers["proxy-authorization"]]);
      response.end("plain");
    }).on("connect", ({ url, headers }, socket) => {
      seen.push([url, headers["proxy-authorization"]]);
      socket.end(url === "a.example:443" ? "HTTP/1.1 200 OK\r\n\r\nbanner" : "HTTP/1.1 407 Who\r\n\r\n");
    }),
  );
  const url = `http://me:p%40ss@${upstream.host}`;
  const { curl, tunnel } = await start({
    network: ["*.example"],
    names: { "inside.example": [PUBLIC, "10.0.0.1"] },
    servers: [upstream],
    env: { HTTP_PROXY: url, https_proxy: url },
  });
  expect((await curl("http://a.example/x?y")).stdout).toBe("plain");
  expect(await tunnel("a.example:443")).toMatch(/200[^]*\r\n\r\nbanner$/);
  expect(await tunnel("b.example:443")).toMatch(/502[^]*own proxy answered 407/);
  expect(await tunnel("inside.example:443")).toMatch("403");
  expect(await tunnel("other.test:443")).toMatch("403");
  const login = `Basic ${btoa("me:p@ss")}`;
  expect(seen).toEqual(["http://a.example/x?y", "a.example:443", "b.example:443"].map((target) => [target, login]));
});
