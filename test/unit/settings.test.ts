import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { backgroundEnvironment, checkSameSettings, fingerprints } from "../../client/stack/settings.ts";
import { UsageError } from "../../core/errors.ts";
import { readSettings } from "../../store/settings/settings.ts";
import { readGrantCeiling } from "../../store/settings/worker.ts";

const directory = mkdtempSync(join(tmpdir(), "drover-settings-"));
const pemFile = join(directory, "file.pem");
writeFileSync(pemFile, "from a file");
afterAll(() => rmSync(directory, { recursive: true }));

const address = { TEMPORAL_ADDRESS: "temporal.test:7233" };

test("data and cache default to the user's directories", () => {
  expect(readSettings({ XDG_DATA_HOME: "/data", XDG_CACHE_HOME: "/cache" })).toEqual({
    home: "/data/drover",
    cacheDirectory: "/cache/drover",
    blobDirectory: "/data/drover/blobs",
  });
  expect(readSettings({ HOME: "/home/u", XDG_DATA_HOME: "relative" }).home).toMatch(/^\/home\/u\/.+\/drover$/);
});

test("empty variables, and those of the user's own application, change nothing", () => {
  const empty = { DROVER_HOME: "", DROVER_BLOBS: "", DROVER_DATABASE_URL: "", TEMPORAL_ADDRESS: "" };
  const foreign = { DATABASE_URL: "postgres://app.test/app", PGHOST: "app.test", TEMPORAL_NAMESPACE: "app" };
  expect(readSettings({ ...empty, ...foreign, DROVER_WORKSPACE_BACKEND: "" })).toEqual(readSettings({}));
});

test("a client with both servers named starts a worker only when it is asked to", () => {
  const both = { ...address, DROVER_DATABASE_URL: "postgres://db.test/d" };
  expect(readSettings(both).hasExternalWorkers).toBe(true);
  for (const env of [{ ...both, DROVER_LOCAL_WORKER: "true" }, address, { ...both, TEMPORAL_ADDRESS: "" }])
    expect(readSettings(env).hasExternalWorkers).toBeUndefined();
});

test.each([
  ["DROVER_WORKSPACE_BACKEND", "directory", { workspaceBackend: "directory" }],
  ["DROVER_LANDLOCK_ABI", "4", { landlockAbi: 4 }],
  ["DROVER_GRANT_CEILING", "ceiling.yaml", { grantCeilingFile: resolve("ceiling.yaml") }],
])("%s reaches the worker, and a stack that was started without it refuses it", (name, value, expected) => {
  const settings = readSettings({ [name]: value });
  expect(readSettings(backgroundEnvironment(settings))).toMatchObject(expected);
  const state = { settings: fingerprints(readSettings({})) };
  expect(() => checkSameSettings(settings, state)).toThrow(`started without ${name}`);
});

test("a grant ceiling that is wrong is refused, and one that was edited needs a restart", () => {
  const settings = readSettings({ DROVER_GRANT_CEILING: join(directory, "ceiling.yaml") });
  expect(() => readGrantCeiling(settings)).toThrow(/DROVER_GRANT_CEILING: cannot read .* must name a YAML/);
  writeFileSync(settings.grantCeilingFile, "netwrok: []");
  expect(() => readGrantCeiling(settings)).toThrow('did you mean "network"');
  const state = { settings: fingerprints(settings) };
  writeFileSync(settings.grantCeilingFile, "write: [src]");
  expect(readGrantCeiling(settings)).toEqual({ write: ["src"] });
  expect(() => checkSameSettings(settings, state)).toThrow("with another DROVER_GRANT_CEILING");
});

test("directories become absolute", () => {
  expect(readSettings({ HOME: "/home/$&", DROVER_HOME: "~/d/", DROVER_BLOBS: "b" })).toMatchObject({
    home: "/home/$&/d",
    blobDirectory: resolve("b"),
  });
});

test.each(["postgres://u:p%40@db.test:5432/d", "postgresql://u@/d?host=/run/postgresql"])("%s is a database", (url) => {
  expect(readSettings({ DROVER_DATABASE_URL: url }).databaseUrl).toBe(url);
});

test.each([
  [{ TEMPORAL_ADDRESS: "temporal.test" }, {}],
  [
    { TEMPORAL_ADDRESS: "[::1]:1", TEMPORAL_NAMESPACE: "n" },
    { address: "[::1]:1", namespace: "n" },
  ],
  [{ TEMPORAL_TLS: "true" }, { tls: {} }],
  [{ TEMPORAL_API_KEY: "k" }, { apiKey: "k", tls: {} }],
  [
    { TEMPORAL_API_KEY: "k", TEMPORAL_TLS: "false" },
    { apiKey: "k", tls: false },
  ],
  [{ TEMPORAL_TLS_CA: pemFile }, { tls: { serverRootCACertificate: Buffer.from("from a file") } }],
  [
    { TEMPORAL_TLS_CLIENT_CERT_PATH: pemFile, TEMPORAL_TLS_CLIENT_KEY_DATA: "key", TEMPORAL_TLS_SERVER_NAME: "s" },
    { tls: { serverNameOverride: "s", clientCertPair: { crt: Buffer.from("from a file"), key: Buffer.from("key") } } },
  ],
])("Temporal's variables %j reach the worker as they reach the client", (env, expected) => {
  const settings = readSettings({ ...address, ...env });
  expect(settings.temporal).toEqual({ address: "temporal.test:7233", namespace: "default", ...expected });
  expect(readSettings(backgroundEnvironment(settings))).toEqual(settings);
});

test.each([
  [{ DROVER_BLOBS: "gs://bucket/prefix" }, /a directory or s3:\/\/BUCKET\/PREFIX/],
  [{ DROVER_BLOBS: "s3://key:secret@bucket/prefix" }, /the key in AWS_ACCESS_KEY_ID/],
  [{ DROVER_BLOBS: "s3://bucket", AWS_ENDPOINT_URL: "s3.test:9000" }, /AWS_ENDPOINT_URL must be a URL/],
  [{ DROVER_BLOBS: "s3://bucket", AWS_ACCESS_KEY_ID: "id" }, /Set both AWS_ACCESS_KEY_ID and/],
  [{ DROVER_WORKSPACE_BACKEND: "docker" }, /overlay or directory/],
  [{ DROVER_LANDLOCK_ABI: "4.5" }, /a version such as 4/],
  [{ DROVER_DATABASE_URL: "mysql://u:hunter2@db.test/d" }, /DROVER_DATABASE_URL is not a Postgres URL/],
  [{ DROVER_DATABASE_URL: "postgres://u:hunter2#@db.test/d" }, /percent-encoded/],
  [{ TEMPORAL_ADDRESS: "https://temporal.test:7233" }, /HOST:PORT/],
  [{ TEMPORAL_ADDRESS: "temporal.test:99999" }, /HOST:PORT/],
  [{ ...address, TEMPORAL_TLS: "maybe" }, /true or false/],
  [{ ...address, TEMPORAL_TLS_CLIENT_KEY_DATA: "hunter2" }, /Set both/],
  [{ ...address, TEMPORAL_TLS_CA: pemFile, TEMPORAL_TLS_CA_DATA: "x" }, /both set/],
  [{ ...address, TEMPORAL_TLS_CLIENT_KEY_PATH: "hunter2" }, /TEMPORAL_TLS_CLIENT_KEY_PATH must name a readable/],
  [{ ...address, TEMPORAL_TLS_DISABLE_HOST_VERIFICATION: "1" }, /TEMPORAL_TLS_SERVER_NAME/],
])("%j is refused with no secret quoted", (env, message) => {
  expect(() => readSettings(env)).toThrow(UsageError);
  expect(() => readSettings(env)).toThrow(message);
  expect(() => readSettings(env)).not.toThrow(/hunter2/);
});
