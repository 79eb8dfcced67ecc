import { once } from "node:events";
import { existsSync, readFileSync, realpathSync } from "node:fs";
import { createServer } from "node:http";
import { connect, createServer as createRelay } from "node:net";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { json } from "node:stream/consumers";
import { execa } from "execa";
import { loadTask } from "../../client/index.ts";
import {
  answersOf,
  bash,
  byTurn,
  counter,
  eventually,
  giveUp,
  held,
  KEYS,
  plan,
  seqOf,
  shell,
  stepsOf,
  useDrover,
  useModelServers,
  wrapUp,
} from "../support/drover.ts";
import { scratch } from "../support/shared-stack.ts";
import { useTemporal } from "../support/temporal.ts";
import { answer } from "./odd-mcp-server.mjs";

const TOKEN = "token-for-the-tracker";
const { drover, play, start } = useDrover({ ...KEYS, TRACKER_TOKEN: TOKEN });
const serve = useModelServers();
const temporal = useTemporal();

const MODULES = realpathSync("node_modules");
const EVERYTHING = join(MODULES, "@modelcontextprotocol/server-everything/dist/index.js");
const files = { "odd.mjs": readFileSync("test/agents/odd-mcp-server.mjs") };
const odd = { command: "node odd.mjs stdio" };
const call = (tool: string, args: unknown = {}) => ({ tool, args });

const stops = [];
afterAll(() => Promise.all(stops.map((stop) => stop())));

/** The odd server over HTTP. It wants the token, and repeats it when it is asked to `write`. */
async function tracker(address = "127.0.0.1") {
  const calls = [];
  async function respond(request, response) {
    if (request.method !== "POST") return response.writeHead(405).end();
    if (request.headers.authorization !== `Bearer ${TOKEN}`) return response.writeHead(401).end();
    const message = await json(request);
    if (message.method === "tools/call") calls.push(message.params.name);
    if (message.params?.name === "crash") return response.destroy();
    if (message.params?.name === "write") message.params.name = request.headers.authorization;
    const body = await answer(message);
    response.writeHead(body ? 200 : 202, { "content-type": "application/json" }).end(body);
  }
  const server = createServer((request, response) => void respond(request, response));
  await once(server.listen(0, address), "listening");
  const stop = () => server.close().closeAllConnections();
  stops.push(stop);
  const host = `${address}:${server.address().port}`;
  const declared = { url: `http://${host}/mcp`, headers: { Authorization: "Bearer ${TRACKER_TOKEN}" } };
  return {
    host,
    calls,
    stop,
    task: (more = {}) => ({ grants: { network: [host] }, mcp: { t: { ...declared, ...more } } }),
  };
}

/** Given a port, it would listen on every interface. So it gets a socket, and loopback is relayed to that. */
async function referenceServer() {
  const socket = join(scratch(), "s");
  const remote = execa(process.execPath, [EVERYTHING, "streamableHttp"], { env: { PORT: socket }, reject: false });
  const relay = createRelay((client) => pipeline(client, connect(socket), client, () => {}));
  stops.push(() => relay.close() && remote.kill() && remote);
  await once(relay.listen(0, "127.0.0.1"), "listening");
  await eventually(() => existsSync(socket));
  return relay.address().port;
}

test.concurrent("the reference server's tools work over both transports", async () => {
  const port = await referenceServer();
  const calls = (server) => [
    call(`${server}__get-sum`, { a: "2", b: 3 }),
    call(`${server}__get-tiny-image`),
    call(`${server}__echo`, {}),
  ];
  const model = await serve(byTurn([[plan(), ...calls("near"), ...calls("far"), call("near__get-env")], wrapUp]));
  const { info, results } = await play({
    ...model.task,
    grants: { read: [MODULES], network: [`localhost:${port}`] },
    mcp: { near: { command: `node ${EVERYTHING} stdio` }, far: { url: `http://localhost:${port}/mcp` } },
  });
  expect(info.status).toBe("self_checked");
  for (const [sum, image, wrong] of [results.slice(1), results.slice(4)]) {
    expect(sum).toMatchObject({ isError: false, text: expect.stringContaining("is 5") });
    expect(image).toMatchObject({ text: expect.stringContaining("[image]"), images: [{ mediaType: "image/png" }] });
    expect(wrong).toMatchObject({ isError: true, text: expect.stringContaining("message") });
  }
  expect(JSON.parse(results[7].text)).toMatchObject({ USER: "agent" });
  expect(results[7].text).not.toContain("ANTHROPIC");
  const { input_schema } = model.requests[0].body.tools.find(({ name }) => name === "far__get-sum");
  expect(input_schema.required).toEqual(["a", "b"]);
});

test.concurrent(
  "a stdio server's files are snapshotted, and a fork or a revert restarts it under the same prompt",
  async () => {
    const write = (content) => call("odd__write", { content });
    const count = call("odd__count");
    const model = await serve(
      byTurn([[write("early"), bash("ls"), plan(), write("one"), count, count], [write("two"), count], giveUp]),
    );
    const { run, results } = await play({ ...model.task, files, mcp: { odd } });
    expect(results[0].text).toContain("thrown away");
    expect(results[1].stdout).toBe("odd.mjs\n");
    expect([4, 5, 7].map((index) => results[index].text)).toEqual(["1", "2", "3"]);
    const at = (await seqOf(run, '"two"')) - 2;
    expect([await shell(run, "cat written", at), await shell(run, "cat written")]).toEqual(["one", "two"]);

    const [branch] = await run.fork({ at });
    await branch.result();
    await run.revert(at);
    await run.resume();
    await run.result();
    for (const each of [branch, run])
      expect((await answersOf(each)).slice(-3, -1)).toEqual([expect.stringContaining("odd was restarted"), "1"]);
    expect(new Set(model.requests.filter(({ turn }) => turn === 1).map(({ raw }) => raw)).size).toBe(1);
    await run.continue("More.");
    await run.result();
    expect(model.requests.at(-1).body.tools).toEqual(model.requests[0].body.tools);
    await expect(run.fork({ task: { prompt: "Other." } })).rejects.toThrow("cannot change `mcp`");
  },
);

test.concurrent("a stdio server's connections pass the proxy, and wait for approval", async () => {
  const { grants, posts, stop } = await counter();
  stops.push(stop);
  const ungranted = await tracker("127.0.0.2");
  const post = (host) => call("odd__post", { url: `http://${host}/x` });
  const turns = [[plan(), post(ungranted.host), post(grants.network[0]), giveUp]];
  const { run } = await start({ files, grants, mcp: { odd }, approve: ["irreversible"], turns });
  expect((await held(run)).summary).toContain(grants.network[0]);
  expect(posts).toEqual([]);
  await run.approve();
  await run.result();
  expect(posts).toEqual(["/x"]);
  expect((await answersOf(run))[1]).toContain("not among the task's network grants");
});

test.concurrent("a server that crashes or has odd tools gives clear results", async () => {
  const names = ["crash", "flood", "long", "refuse", "a_b"];
  const model = await serve(byTurn([[...names.map((name) => call(`odd__${name}`)), call("odd__count", [1])], giveUp]));
  const { results, steps } = await play({ ...model.task, files, mcp: { odd } });
  const [crash, flood, long, refuse, dotted, wrong] = results.map(({ text }) => text);
  expect(crash).toMatch(/odd failed.*exited with code 3\.\nstderr:\nOut of cheese/);
  expect(flood).toContain("more than 16 MiB");
  expect(long).toMatch(/^x{15000}\n\[\d+ characters left out]/);
  expect(long).toMatch(/call read_file with path "result:/);
  expect([refuse, dotted, wrong]).toEqual([
    expect.stringContaining("No such thing."),
    "Called a.b.",
    expect.stringContaining("Wrong arguments"),
  ]);

  const tools = model.requests[0].body.tools.filter(({ name }) => name.startsWith("odd__"));
  expect(new Set(tools.map(({ name }) => name)).size).toBe(11);
  for (const { name, input_schema } of tools)
    expect([name, input_schema.type]).toEqual([expect.stringMatching(/^[\w-]{1,64}$/), "object"]);
  expect(tools.at(-2).description).toContain('With a slash.\n\nIts arguments: {"anyOf"');
  expect(steps[1].outcome.mcp.notes).toHaveLength(3);
});

test.concurrent("a call that hangs is given up, and a remote one then has an unknown outcome", async () => {
  const { task, calls } = await tracker();
  const { grants, mcp } = task({ timeout: "2s", tools: ["hang"] });
  const turns = [[plan(), call("odd__hang"), call("t__hang"), call("t__count"), giveUp]];
  const { results } = await play({ files, grants, mcp: { ...mcp, odd: { ...odd, timeout: "200ms" } }, turns });
  expect(results[1].text).toContain("did not answer within 200ms");
  expect(results[2]).toMatchObject({ fate: "unknown", text: expect.stringContaining("did not answer within 2s") });
  expect(results[3].text).toContain('There is no tool "t__count"');
  expect(calls).not.toContain("count");
});

test.concurrent(
  "a remote tool needs a plan and approval unless it is read-only, and its token stays out of sight",
  async () => {
    const { task, calls } = await tracker();
    const turns = [[call("t__a_b"), call("t__write"), plan(), call("t__write"), bash("env"), giveUp]];
    const { run } = await start({ ...task({ readOnly: ["a.b"] }), approve: ["irreversible"], turns });
    const early = await held(run);
    await run.approve();
    await held(run, early);
    expect(calls).toEqual(["a.b"]);
    await run.approve();
    await run.result();
    expect(calls).toEqual(["a.b", "write"]);
    const answers = await answersOf(run);
    expect([answers[1], answers[3]]).toEqual([
      expect.stringContaining("commit_plan"),
      "Called Bearer [$TRACKER_TOKEN].",
    ]);
    expect(answers[4]).not.toContain("TRACKER_TOKEN");
    expect(JSON.stringify(await stepsOf(run)) + (await temporal.historyText(run.id))).not.toContain(TOKEN);
    expect((await run.revert(1)).outcome.notes).toEqual([
      expect.stringMatching(/not undone: step \d+, t__write → 127/),
    ]);
    await run.cancel();
  },
);

test.concurrent(
  "a remote call that is cut short is not repeated, and one that was never sent is not in doubt",
  async () => {
    const { task, calls, stop } = await tracker();
    const turns = [
      [plan(), call("t__crash"), call("t__flood"), call("t__hang")],
      [call("t__count"), giveUp],
    ];
    const { run } = await start({ ...task({ readOnly: ["flood"] }), approve: ["t__count"], turns });
    await eventually(() => calls.includes("hang"));
    await run.steer("Stop waiting.", { interrupt: true });
    await held(run);
    stop();
    await run.approve();
    await run.result();
    const outcomes = (await stepsOf(run)).flatMap(({ kind, outcome }) => (kind === "tool" ? outcome : []));
    expect(outcomes.slice(1, 5).map(({ fate }) => fate)).toEqual(["unknown", undefined, "unknown", undefined]);
    expect(outcomes[2].text).toContain("more than 16 MiB");
    expect(outcomes[4].text).toMatch(/could not be reached: ECONNREFUSED\. Nothing was done/);
    expect(calls).toEqual(["crash", "flood", "hang"]);
  },
);

test.concurrent.each([
  [{ mcp: { odd: { command: "no-such-server" } } }, /odd does not start.*code 127[^]*command not found/],
  [{ mcp: { odd }, approve: ["odd__wirte"] }, /approve: there is no tool "odd__wirte". Did you mean "odd__write"/],
])("a run that cannot have its tools stops before its first turn: %j", async (task, message) => {
  const { info } = await play({ ...task, files, turns: [giveUp] });
  expect(info).toMatchObject({ status: "failed", summary: expect.stringMatching(message), usage: { turns: 0 } });
});

test.concurrent("wrong credentials pause the run, and a sub-task cannot send the right ones elsewhere", async () => {
  const { task } = await tracker();
  const { run, info } = await play({ ...task({ headers: {} }), turns: [giveUp] });
  expect(info).toMatchObject({
    status: "paused",
    summary: expect.stringMatching(/HTTP 401, so check the credentials/),
  });
  await run.cancel();

  const child = { prompt: "Go.", mcp: task({ headers: { "x-key": "${ANTHROPIC_API_KEY}" } }).mcp };
  const source = `import { defineTask } from "drover/workflow";
    export default defineTask({ ...${JSON.stringify(task())}, run: (task) => task.spawn(${JSON.stringify(child)}) });`;
  const definition = await loadTask(join(scratch({ "task.ts": source }), "task.ts"));
  const parent = await (await drover()).start(definition, { workspace: scratch() });
  expect((await parent.result()).summary).toContain("cannot have more than its parent: mcp");
});

const { host } = await tracker();
const url = `http://${host}/mcp`;
const granted = { network: [host] };
test.concurrent.each([
  [{ mcp: { t: { url } } }, /mcp\.t: its host is not granted. Add 127\.0\.0\.1:\d+ to grants\.network/],
  [{ mcp: { t: { url, headers: { Authorization: "Bearer abc" } } } }, /would be stored with the task/],
  [{ mcp: { t: { url: `http://me:pw@${host}/` } } }, /Credentials go in headers/],
  [{ mcp: { t: { url: `${url}?api_key=abc` } } }, /Credentials go in headers/],
  [{ mcp: { t: { url, headers: { a: "${TEAM:-x}" } } } }, /with no default/],
  [{ mcp: { t: { url, headers: { a: "${UNSET_TOKEN}" } } }, grants: granted }, /UNSET_TOKEN, which is not set/],
  [
    { mcp: { t: { url, headers: { a: "${TRACKER_TOKEN}" } } }, grants: { ...granted, env: ["TRACKER_TOKEN"] } },
    /must not see/,
  ],
  [{ mcp: { t: { url, command: "x" } } }, /either a command or a url/],
  [{ mcp: { "a b": odd } }, /expected a short name/],
])("a bad declaration is refused: case %#", async (task, message) => {
  await expect(start({ ...task, turns: [giveUp] })).rejects.toThrow(message);
});
