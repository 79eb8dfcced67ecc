import { createHash } from "node:crypto";
import { once } from "node:events";
import * as fs from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import { excerpt } from "../../client/stack/logs.ts";
import { findProgram, obtainProgram, postgresSpec, temporalSpec } from "../../client/stack/programs/find.ts";
import { archiveSource, embeddedPostgres } from "../../client/stack/programs/sources.ts";
import { readSettings } from "../../store/settings/settings.ts";

const root = fs.mkdtempSync(join(tmpdir(), "drover-programs-"));
const TEMPORAL = "#!/bin/sh\necho --dynamic-config-value --ui-disable-news-fetch\n";
let archive, requests, progress, settings, options;

const server = createServer((request, response) => {
  requests++;
  if (request.url === "/whole") response.end(archive);
  else if (request.url === "/cut") response.write(archive.subarray(0, 20), () => response.destroy());
  else response.writeHead(404).end();
});

function script(directory, name, text) {
  fs.mkdirSync(directory, { recursive: true });
  fs.writeFileSync(join(directory, name), text, { mode: 0o755 });
  return directory;
}

function served(path, sha256 = createHash("sha256").update(archive).digest("hex")) {
  return archiveSource({ url: `http://127.0.0.1:${server.address().port}${path}`, sha256 });
}

/** As on a machine where nothing is installed. */
function fromCacheOr(sources, wanted = temporalSpec(settings)) {
  return { ...wanted, directories: wanted.directories.filter((path) => path.startsWith(root)), sources };
}

beforeAll(async () => {
  script(join(root, "release"), "temporal", TEMPORAL);
  archive = (
    await execa("tar", ["-cz", "temporal"], {
      cwd: join(root, "release"),
      encoding: "buffer",
      stripFinalNewline: false,
    })
  ).stdout;
  await once(server.listen(0, "127.0.0.1"), "listening");
});

beforeEach(() => {
  const directory = fs.mkdtempSync(join(root, "case-"));
  settings = readSettings({ DROVER_HOME: join(directory, "home"), XDG_CACHE_HOME: directory });
  [requests, progress] = [0, []];
  options = { cacheDirectory: settings.cacheDirectory, onProgress: (message) => progress.push(message) };
});

afterAll(() => {
  server.close();
  fs.rmSync(root, { recursive: true });
});

test("racing fetches download once, and later ones use the cache", async () => {
  const obtain = () => obtainProgram(fromCacheOr([served("/whole")]), options);
  const found = { cli: join(settings.cacheDirectory, "programs/temporal/temporal"), canDisableNews: true };
  expect(await Promise.all([obtain(), obtain(), obtain()])).toEqual([found, found, found]);
  expect(await obtain()).toEqual(found);
  expect(requests).toBe(1);
  expect(progress).toContainEqual(expect.stringMatching(/^Fetching the Temporal CLI from http/));
});

test("a source that fails makes way for the next", async () => {
  expect(await obtainProgram(fromCacheOr([served("/cut"), served("/whole")]), options)).toHaveProperty("cli");
});

test("when all sources fail, one message has each cause and the install command, and nothing is kept", async () => {
  const wanted = fromCacheOr([served("/absent"), served("/whole", "00".repeat(32))]);
  await expect(obtainProgram(wanted, options)).rejects.toThrow(/Install it with `[^]*404[^]*pinned checksum/);
  expect(fs.readdirSync(join(settings.cacheDirectory, "programs"))).toEqual(["temporal-lock"]);
});

test("another program called temporal is passed over", async () => {
  const directories = [script(join(root, "other"), "temporal", "#!/bin/sh\necho hello\n"), join(root, "release")];
  expect((await findProgram({ ...temporalSpec(settings), directories })).cli).toBe(join(root, "release/temporal"));
});

test("existing data gets a Postgres of its own major version, or a message", async () => {
  const directories = [13, 16, 15].map((major) => {
    const bin = script(join(root, `pg${major}`), "postgres", `#!/bin/sh\necho "postgres (PostgreSQL) ${major}.1"\n`);
    return script(bin, "initdb", "");
  });
  const obtain = () => obtainProgram({ ...postgresSpec(settings), directories, sources: [] }, options);
  expect((await obtain()).major).toBe(16);
  script(join(settings.home, "postgres"), "PG_VERSION", "15\n");
  expect((await obtain()).major).toBe(15);
  script(join(settings.home, "postgres"), "PG_VERSION", "14\n");
  await expect(obtain()).rejects.toThrow(/Postgres 14 \(the version that wrote .*Install it with/);
});

test("the pinned Postgres from npm runs", async () => {
  expect((await obtainProgram(fromCacheOr(embeddedPostgres(), postgresSpec(settings)), options)).major).toBe(17);
});

test("an excerpt starts at the error, and carries no terminal codes", () => {
  expect(excerpt("banner\n\u001b[31mError: no\u0007 room\u001b[0m\n    at main (x.js:1)\n")).toBe(
    "\n  Error: no  room",
  );
});
