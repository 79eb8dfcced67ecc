// The Temporal of docker-compose.yml, as processes: the image's server and schema tool, built with Go, run the file's own
// jobs and settings on Postgres. Only host names, ports and /etc/temporal are replaced.
import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import pg from "pg";
import { postgresAccount } from "../../client/stack/parts/postgres.ts";
import { obtainProgram, postgresSpec } from "../../client/stack/programs/find.ts";
import { readSettings } from "../../store/settings/settings.ts";
import { composeConfig } from "../support/compose.ts";
import { cli, cliJson, eventually, plan, script, wrapUp } from "../support/drover.ts";
import { freePort, startWorker } from "../support/fleet.ts";
import { CHECKOUT } from "../support/installed.ts";
import { stackEnv } from "../support/own-stacks.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";

const settings = readSettings(sharedEnv);
const etc = scratch();
const children = [];
afterAll(async () => {
  for (const child of children.reverse()) await (child.kill("SIGINT"), child);
});

/** The `.env` that the docs have a user make. */
async function dotEnv() {
  const [, commands] = /## Docker Compose[^]*?```sh\n([^]*?)```/.exec(
    readFileSync(join(CHECKOUT, "docs/deploying.md"), "utf8"),
  );
  const cwd = scratch();
  await execa("sh", ["-ec", commands], { cwd });
  return readFileSync(join(cwd, ".env"));
}

/** Built once, without optimisation, which takes about four minutes of one core. Returns the folder. */
async function buildTemporal(version) {
  const bin = join(settings.cacheDirectory, "programs", `temporal-server-${version}`);
  const module = (path = "") => `go.temporal.io/server${path}@v${version}`;
  const go = execa({ cwd: scratch(), env: { GOBIN: bin, CGO_ENABLED: "0" } });
  if (!existsSync(join(bin, "temporal-sql-tool"))) {
    await go`go install -tags disable_grpc_modules ${"-gcflags=all=-N -l"} ${module("/cmd/server")} ${module("/cmd/tools/sql")}`;
    renameSync(join(bin, "server"), join(bin, "temporal-server"));
    renameSync(join(bin, "sql"), join(bin, "temporal-sql-tool"));
  }
  const { Dir } = JSON.parse((await go`go mod download -json ${module()}`).stdout);
  await execa("cp", ["-R", "--no-preserve=mode", join(Dir, "schema"), etc]);
  return bin;
}

/** As the image does: a superuser with a password, and a database of that name. Returns its URL. */
async function startPostgres({ environment, command }) {
  const { POSTGRES_USER: user, POSTGRES_PASSWORD: password } = environment;
  const { bin } = await obtainProgram(postgresSpec({ ...settings, home: scratch() }), { ...settings, onProgress() {} });
  const [{ wrapper, ownerId }, folder, port] = [await postgresAccount(), scratch({ password }), await freePort()];
  if (ownerId) await execa("chown", ["-R", String(ownerId), folder]);
  const run = (program, args) =>
    execa({ cwd: folder, reject: false })`${wrapper} ${join(bin, program)} -D data ${args}`;
  expect(await run("initdb", ["-U", user, "--pwfile=password", "--auth=scram-sha-256", "-E", "UTF8"])).toMatchObject({
    exitCode: 0,
  });
  children.push(run("postgres", [...command.slice(1), "-h", "127.0.0.1", "-p", String(port), "-k", ""]));
  const server = `postgres://${user}:${password}@127.0.0.1:${port}`;
  const client = await eventually(() => new pg.Client(`${server}/postgres`).connect().catch(() => undefined));
  await client.query(`create database ${user}`).finally(() => client.end());
  return { port, url: `${server}/${user}` };
}

test("Compose's Temporal runs on Postgres, serves only its certificate, and takes a run to verified", async () => {
  const { services, configs } = JSON.parse((await composeConfig({}, { ".env": await dotEnv() })).stdout);
  const bin = await buildTemporal(services.temporal.image.split(":")[1]);
  const [own, drovers] = [await startPostgres(services["temporal-postgres"]), await startPostgres(services.postgres)];
  const ports = { DB_PORT: own.port, FRONTEND_HTTP_PORT: await freePort() };
  for (const service of ["FRONTEND", "HISTORY", "MATCHING", "WORKER"])
    for (const kind of ["GRPC", "MEMBERSHIP"]) ports[`${service}_${kind}_PORT`] = await freePort();

  const here = (text) =>
    text
      .replaceAll("$$", "$")
      .replaceAll("/etc/temporal", etc)
      .replace("temporal:7233", `127.0.0.1:${ports.FRONTEND_GRPC_PORT}`)
      .replace("-p 5432", `-p ${own.port}`)
      .replace(/temporal-postgres|^0\.0\.0\.0$/, "127.0.0.1");
  const variablesOf = ({ environment }) =>
    Object.fromEntries(Object.entries(environment).map(([name, value]) => [name, here(value)]));
  const start = (service, argv, more = {}) => {
    for (const { source, target } of service.configs ?? []) writeFileSync(here(target), configs[source].content);
    const env = { ...variablesOf(service), ...more, PATH: `${bin}:${stackEnv("").PATH}`, HOME: etc };
    return execa(argv[0], argv.slice(1).map(here), { env, extendEnv: false, all: true, reject: false });
  };
  // Twice, as at each `docker compose up`.
  const runJob = async (service) => {
    for (const _ of [1, 2]) {
      const { exitCode, all } = await start(service, [...service.entrypoint, ...service.command]);
      expect(exitCode === 0 ? "" : all).toBe("");
    }
  };
  await runJob(services["temporal-schema"]);
  const server = start(services.temporal, ["temporal-server", "start"], ports);
  children.push(server);
  await Promise.race([
    runJob(services["temporal-namespace"]),
    server.then(({ all }) => Promise.reject(new Error(all))),
  ]);

  const temporal = Object.entries(variablesOf(services.worker)).filter(([name]) => name.startsWith("TEMPORAL_"));
  const fleet = { ...Object.fromEntries(temporal), DROVER_DATABASE_URL: drovers.url, DROVER_BLOBS: scratch() };
  children.push((await startWorker(fleet)).child);
  const env = { ...fleet, DROVER_HOME: join(scratch(), "home") };
  const task = ["Do it.", "--model", script([plan(), wrapUp]), "--check", "test -f done"];
  const { id, status } = await cliJson(["run", ...task], { env });
  expect(status).toBe("verified");
  expect(await cliJson(["fork", `${id}@2`], { env })).toMatchObject([{ status: "verified" }]);
  expect(await cliJson(["replay", id], { env })).toMatchObject({ passed: true });

  // Postgres is the visibility store too, which the search attributes and the archiver's query need.
  const list = ["workflow", "list", "--query", "DroverStatus = 'verified'", "--tls-server-name", "temporal"];
  const flags = Object.entries({ ca: "crt", cert: "crt", key: "key" }).map(
    ([name, file]) => `--tls-${name}-path=${etc}/tls.${file}`,
  );
  await eventually(async () =>
    (await start(services["temporal-namespace"], ["temporal", ...list, ...flags])).stdout.includes(id),
  );
  const store = await new pg.Client(drovers.url).connect();
  await eventually(async () => (await store.query("select from drover.histories")).rowCount === 2).finally(() =>
    store.end(),
  );

  const noCertificate = { TEMPORAL_TLS_CLIENT_CERT_DATA: "", TEMPORAL_TLS_CLIENT_KEY_DATA: "" };
  for (const without of [noCertificate, { TEMPORAL_TLS: "false" }])
    expect((await cli(["run", ...task], { env: { ...env, ...without } })).stderr).toMatch(/Cannot use Temporal/);
}, 1_800_000);
