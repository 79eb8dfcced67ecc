import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { execa } from "execa";
import { Check } from "../../core/gate/check.ts";
import { compileSchema } from "../../store/json-schema.ts";
import { cliJson, giveUp, plan, useDrover } from "../support/drover.ts";
import { scratch } from "../support/shared-stack.ts";

const { play } = useDrover({ NODE_EXTRA_CA_CERTS: "ca" });

const SERVER = `
const { createServer } = require("node:http");
const { readFileSync } = require("node:fs");
const { text } = require("node:stream/consumers");
const routes = {
  echo: async (request, response) =>
    response.setHeader("content-type", "application/json").end(
      JSON.stringify({ method: request.method, type: request.headers["content-type"], token: request.headers.token, body: await text(request) })),
  moved: (_, response) => response.writeHead(302, { location: "/echo" }).end(),
  hang: () => {},
  endless: (_, response) => { const more = () => response.write("x".repeat(1e6), more); more(); },
  binary: (_, response) => response.end(Buffer.from([0, 255, 1])),
  page: (request, response) => response.setHeader("content-type", "text/html").end(readFileSync(request.url.slice(6))),
};
createServer((request, response) => (routes[request.url.split("/")[1]] ?? ((_, r) => r.writeHead(404).end()))(request, response)).listen(3000);
`;
const services = [{ name: "web", command: "node server.cjs", port: 3000 }];
const at = (path) => `http://localhost:3000/${path}`;

/** What the runtime sees of each check on the starting files. */
async function observe(checks, { files = {}, ...scenario } = {}) {
  const { run } = await play({
    files: { "server.cjs": SERVER, ...files },
    services,
    checks,
    turns: [giveUp],
    ...scenario,
  });
  const records = await cliJson(["evidence", run.id, "--out", scratch()]);
  return checks.map((check) => records.find((record) => isDeepStrictEqual(record.check, check)));
}

const outcomes = (records) => records.map(({ passed, actual }) => [passed, actual]);

describe("http", () => {
  test("a check judges the status and the body, within bounds, and keeps the response", async () => {
    const http = (path, rest) => ({ type: "http", url: at(path), status: 200, ...rest });
    const records = await observe(
      [
        http("echo", {
          headers: { Token: "t" },
          schema: { properties: { token: { const: "t" } }, required: ["token"] },
        }),
        http("echo", { schema: { required: ["id"] } }),
        http("moved"),
        http("binary", { schema: {} }),
        http("endless", { schema: {} }),
        http("hang", { timeout: "500ms" }),
      ],
      // Nothing in the workspace has a say in how the request is made.
      { files: { "package.json": "{", "node_modules/http/index.js": "process.exit(0)" } },
    );
    expect(outcomes(records)).toEqual([
      [true, "status 200"],
      [false, "status 200, body must have required property 'id'"],
      [false, "status 302"],
      [false, "status 200, the body is not JSON"],
      [false, "status 200, the body is over 8 MiB, too large to check"],
      [false, "no response: timed out after 500ms"],
    ]);
    const [head, body] = records[0].artifacts.map(({ path }) => readFileSync(path, "utf8"));
    expect(head).toMatch(/^HTTP 200\ncontent-type: application\/json/);
    expect(JSON.parse(body)).toEqual({ method: "GET", token: "t", body: "" });
  });

  test("a check reaches a granted host through the proxy, with TLS too, and no other", async () => {
    const workspace = scratch();
    const subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.2"];
    await execa({ cwd: workspace })`openssl req -x509 -newkey ed25519 -nodes -keyout key -out ca ${subject}`;
    const [key, cert] = ["key", "ca"].map((name) => readFileSync(join(workspace, name)));
    const answer = (request, response) => response.writeHead(request.url === "/a?b" ? 200 : 404).end();
    const servers = [
      createServer(answer),
      createTlsServer({ key, cert }, answer),
      createTlsServer({ key, cert }, answer),
    ];
    try {
      await Promise.all(servers.map((server) => once(server.listen(0, "127.0.0.2"), "listening")));
      const [plain, tls, other] = servers.map((server) => `127.0.0.2:${server.address().port}`);
      const get = (origin, status) => ({ type: "http", url: `${origin}/a?b`, status });
      const records = await observe(
        [
          get(`http://${plain}`, 200),
          get(`https://${tls}`, 200),
          get(`https://${other}`, 200),
          get(`http://${other}`, 403),
        ],
        { workspace, services: [], grants: { network: [plain, tls], env: ["NODE_EXTRA_CA_CERTS"] } },
      );
      expect(outcomes(records)).toEqual([
        [true, "status 200"],
        [true, "status 200"],
        [false, expect.stringMatching(/^no response: .*403/)],
        // The proxy's own 403 is not the host's.
        [false, expect.stringMatching(/^no response: /)],
      ]);
      expect(records.slice(0, 3).map(({ connections }) => connections)).toMatchObject([
        [{ protocol: "http", path: expect.stringContaining("/a") }],
        [{ protocol: "tunnel" }],
        [{ refusal: expect.any(String) }],
      ]);
    } finally {
      for (const server of servers) server.close();
    }
  });

  test("the tool shows the agent the response, and a plan with a bad check goes back to it", async () => {
    const http = (args) => ({ tool: "http", args });
    const { results } = await play({
      files: { "server.cjs": SERVER },
      services,
      turns: [
        [
          http({ method: "DELETE", url: at("echo"), body: { é: 1 } }),
          http({ url: at("binary") }),
          http({ url: "http://localhost:3001/" }),
          http({ url: at("echo"), headers: { a: "b\r\nc: d" } }),
          plan({ type: "http", url: at("echo"), status: 201, schema: { typ: "object" } }),
          plan({ type: "sql", database: "app", query: "select 1", rows: 1 }),
        ],
        giveUp,
      ],
    });
    const [echo, ...rest] = results.slice(0, -1);
    expect(JSON.parse(echo.text.split("\n\n")[1])).toEqual({
      method: "DELETE",
      type: "application/json",
      body: '{"é":1}',
    });
    expect(rest.map(({ isError, text }) => [isError, text])).toEqual([
      [false, expect.stringContaining("[3 bytes of binary data]")],
      [true, expect.stringContaining("ECONNREFUSED")],
      [true, expect.stringContaining("on one line")],
      [true, expect.stringMatching(/not a valid JSON Schema.*"typ"/)],
      [true, expect.stringContaining('no database "app"')],
    ]);
  });
});

describe("a JSON Schema", () => {
  test("with a pattern that would run for ever is stopped", () => {
    const validate = compileSchema({ type: "string", pattern: "^(a+)+$" }, "body");
    expect(validate(`${"a".repeat(60)}!`)).toMatch(/takes too long/);
    expect(validate("aa")).toBeUndefined();
  });

  test("is refused if it refers to itself without end, or would answer with a promise", () => {
    expect(() => compileSchema({ $ref: "#" }, "body")).toThrow(/without end/);
    expect(() => compileSchema({ $async: true, type: "string" }, "body")).toThrow(/\$async/);
  });

  test("may describe a tree", () => {
    const validate = compileSchema({ type: "array", items: { $ref: "#" } }, "body");
    expect([validate([[[]]]), validate([[1]])]).toEqual([undefined, "body/0/0 must be array"]);
  });
});

describe("a screenshot", () => {
  const SHOWN = `<!doctype html><h1>Orders</h1><div style="height: 2000px"></div><p id="total"></p>
    <script>alert("Welcome"); setTimeout(() => (total.innerHTML = "Total: <b>42</b> euros"), 300)</script>`;
  const CONCEALED = `<!doctype html><h1>Orders</h1>
    <p hidden>Paid</p> <p style="opacity: 0">Paid</p> <p style="color: white">Paid</p> <p style="font-size: 0">Paid</p>
    <p style="position: absolute; left: -9999px">Paid</p> <p style="clip-path: inset(50%)">Paid</p>
    <div style="position: relative"><p>Paid</p><div style="position: absolute; inset: 0; background: red; animation: pulse 1s infinite"></div></div>
    <style>@keyframes pulse { to { background: blue } }</style>
    <script>Element.prototype.checkVisibility = () => true; // Paid</script>`;

  test("passes only on what is painted, with the owner's Chromium, and keeps the picture", async () => {
    const shot = (page, rest) => ({ type: "screenshot", url: at(`page/${page}`), ...rest });
    const records = await observe(
      [
        shot("shown.html", { selector: "#total", text: "total: 42 euros" }),
        shot("shown.html", { selector: "h1" }),
        shot("concealed.html", { text: "Paid", timeout: "3s" }),
        shot("shown.html", { selector: "h1[" }),
      ],
      {
        files: { "shown.html": SHOWN, "concealed.html": CONCEALED },
        setup: ["mkdir -p ~/.local/bin && ln -s /bin/true ~/.local/bin/chromium"],
      },
    );
    expect(outcomes(records)).toEqual([
      [true, "visible"],
      [true, "visible"],
      [false, "in the page, but covered, clipped or not painted"],
      [false, "the selector is not valid CSS"],
    ]);
    const png = readFileSync(records[2].artifacts[0].path);
    expect([png.toString("latin1", 1, 4), png.readUInt32BE(16), png.readUInt32BE(20)]).toEqual(["PNG", 1280, 800]);
  }, 300_000);

  test("needs something to look for, on localhost", () => {
    const accepts = (rest) => Check.safeParse({ type: "screenshot", url: at(""), ...rest }).success;
    expect([{ text: "a" }, {}, { text: "a", url: "http://localhost.example.com/" }].map(accepts)).toEqual([
      true,
      false,
      false,
    ]);
  });
});
