import { realpathSync } from "node:fs";
import { connect, createServer } from "node:net";
import { fileURLToPath } from "node:url";
import pg from "pg";
import { ensureStack } from "../../client/stack/index.ts";
import { readSettings } from "../../store/settings/settings.ts";
import { bash, cli, giveUp, plan, script, seqOf, useDrover } from "../support/drover.ts";
import { listen, site } from "../support/network.ts";
import { registry } from "../support/registries.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";
import { byProxy } from "./cases/grants.ts";

const { play } = useDrover();

test("curl, git, npm, pip and fetch work over HTTPS, and a fetch-only host leaves nothing to undo", async () => {
  const { host, url, certificate } = await registry();
  const commands = [
    `curl -sS --cacert ca.pem ${url}/hello`,
    `GIT_SSL_CAINFO=$PWD/ca.pem git clone -q ${url}/project/.git && cat project/greeting`,
    `npm install --silent --cafile ca.pem --registry ${url}/npm/ greeting && node -r greeting -e ''`,
    `python3 -m venv --without-pip --system-site-packages v &&
      REQUESTS_CA_BUNDLE=ca.pem v/bin/python -m pip install -q -i ${url}/pypi/ greeting && v/bin/python -m greeting`,
    `NODE_EXTRA_CA_CERTS=ca.pem node -e 'fetch("${url}/hello").then((r) => r.text()).then(console.log)'`,
  ];
  const { run, results } = await play({
    files: { "ca.pem": certificate, "package.json": "{}" },
    grants: { fetchOnly: [host] },
    turns: [plan(), commands.map(byProxy), giveUp],
  });
  const outcomes = results.slice(1, -1);
  expect(outcomes.map(({ text }) => text)).toEqual(
    ["the web", "git", "npm", "pip", "the web"].map((source) => expect.stringContaining(`0.\nhello from ${source}`)),
  );
  for (const { connections } of outcomes) {
    expect(connections).toContainEqual(expect.objectContaining({ protocol: "tunnel", isHarmless: true }));
  }
  expect((await run.revert(await seqOf(run, "commit_plan"))).outcome.notes.join()).not.toContain("outside");
});

test("a Postgres client works through a relayed port", async () => {
  const { databaseUrl } = await ensureStack(readSettings(sharedEnv));
  const { host, port, user, database } = new pg.Client(databaseUrl);
  // The test stack's Postgres has no TCP port, so the test gives it one.
  const server = await listen(
    createServer((client) => {
      const postgres = connect(`${host}/.s.PGSQL.${port}`).on("error", () => client.destroy());
      client.pipe(postgres).pipe(client);
    }),
  );
  const modules = realpathSync(fileURLToPath(new URL("../../node_modules", import.meta.url)));
  const query = `
    const client = new (require("${modules}/pg").Client)("postgres://${user}@localhost:${server.port}/${database}");
    client.connect().then(() => client.query("select 6 * 7 as n")).then(({ rows }) => (console.log(rows[0].n), client.end()));`;
  const { results } = await play({
    files: { "query.cjs": query },
    grants: { network: [`localhost:${server.port}`], read: [modules] },
    turns: [plan(), bash("node query.cjs"), giveUp],
  });
  expect(results[1]).toMatchObject({
    stdout: "42\n",
    connections: [{ protocol: "tcp", port: server.port, isHarmless: false, bytesReceived: expect.any(Number) }],
  });
});

test("a refusal names the flag, to the model and the user, and that flag opens the host", async () => {
  const server = await site();
  const model = script([plan(), byProxy(`curl -sS --proxytunnel ${server.url}`), giveUp]);
  const run = (...flags: string[]) =>
    cli(["run", "Fetch it.", "--model", model, ...flags], { cwd: scratch({ a: "" }) });

  expect((await run()).stdout).toContain(`--allow-host ${server.host}`);
  const { results } = await play({ model, turns: [] });
  expect(results[1]?.text).toContain(`--allow-host ${server.host}`);
  expect(await run("--allow-host", server.url)).toMatchObject({
    exitCode: 2,
    stderr: expect.stringContaining(`write ${server.host}`),
  });
  expect(server.sockets).toEqual([]);

  await run("--allow-host", server.host);
  expect(server.requests).toHaveLength(1);
});

test("the stack's own Temporal and its UI stay out of reach when they are granted", async () => {
  const { temporal, temporalUi } = await ensureStack(readSettings(sharedEnv));
  const hosts = [temporal.address, new URL(temporalUi!).host];
  const { results } = await play({
    grants: { network: hosts },
    turns: [plan(), hosts.flatMap((host) => [bash(`curl -fsS ${host}`), byProxy(`curl -fsS ${host}`)]), giveUp],
  });
  const refused = { isError: true, connections: [{ refusal: expect.stringContaining("Drover's own servers") }] };
  expect(results.slice(1, -1)).toMatchObject([refused, refused, refused, refused]);
});
