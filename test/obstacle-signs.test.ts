import fc from "fast-check";
import { execaSync } from "execa";
import { blamesFetch, hostsBlamed, pathsBlamed, portsBlamed } from "../activities/obstacles/signs.ts";
import { Redactor } from "../activities/workspace/redactor.ts";
import { grantFlags } from "../core/obstacles.ts";

const failure = (output: string, more = {}) => ({
  command: "make test",
  output,
  exitCode: 1,
  hasTests: false,
  ...more,
});
const blamed = (output: string, more = {}, hosts = ["api.example.com"]) =>
  hostsBlamed(
    failure(output, more),
    hosts.map((host) => ({ host, port: 443 })),
  ).map(({ host }) => host);

const CURL = "curl: (56) CONNECT tunnel failed, response 403";
const TESTS = { hasTests: true };

test.each([
  [CURL, { exitCode: 56 }],
  [`${CURL}\nmake: *** [Makefile:2: test] Error 56`, { exitCode: 2 }],
  ["", { exitCode: 22 }],
  ["", { command: "curl -s https://api.example.com 2>&1 | grep -q ok" }],
  ["fatal: unable to access 'https://api.example.com/a.git/': CONNECT tunnel failed, response 403", {}],
  ["urllib.error.URLError: <urlopen error Tunnel connection failed: 403 Forbidden>", {}],
  ["WARNING: Retrying after 'ProxyError'\nERROR: No matching distribution found for six", {}],
  ["E   requests.exceptions.ProxyError: HTTPSConnectionPool(host='api.example.com', port=443)", TESTS],
  ['    rates_test.go:12: Get "https://api.example.com/v1": Forbidden', TESTS],
  ["not ok 1 - rates\n  error: 'fetch failed'", TESTS],
  ['java.io.IOException: Unable to tunnel through proxy. Proxy returns "HTTP/1.1 403 Forbidden"', TESTS],
])("a refused host is the cause of %j, %j", (output, more) => {
  expect(blamed(output, more)).toEqual(["api.example.com"]);
});

test.each([
  ["", {}],
  ["", { command: "curl -s https://api.example.com || true; test -f done" }],
  [CURL, { command: "curl -fsS https://api.example.com; test -f done" }],
  [
    "Drover: api.example.com:80 is not among the task's network grants.",
    { command: "curl -s api.example.com; test -f done" },
  ],
  [`not ok 1 - adds\n${CURL}`, TESTS],
  ["not ok 1 - adds", { ...TESTS, exitCode: 4, command: "pytest --base-url https://api.example.com" }],
  ["Warning: could not connect to api.example.com\n1 failing", {}],
  ["Error: telemetry was not sent: 403 Forbidden\nnot ok 1 - adds", TESTS],
  ["Could not check for updates: proxy refused\nexpected 2, got 3", {}],
  ["ping to api.example.com: 403\nAssertionError: 2 != 3", {}],
  ["ok 1 - answers 403 to a stranger\nnot ok 2 - adds", TESTS],
  ["Error: connect ECONNREFUSED 127.0.0.1:3000", TESTS],
])("a refused host is not the cause of %j, %j", (output, more) => {
  expect(blamed(output, more)).toEqual([]);
});

test("the cure leaves out a host that only gets telemetry", () => {
  expect(blamed(CURL, { exitCode: 56 }, ["telemetry.example.com", "api.example.com"])).toEqual(["api.example.com"]);
  expect(blamed("AssertionError: expected 403 to equal 200", TESTS, ["telemetry.example.com"])).toEqual([]);
});

test("only a failure of fetch itself is worth a second run", () => {
  expect(blamesFetch(failure("TypeError: fetch failed"))).toBe(true);
  expect(blamesFetch(failure("warning: fetch failed\nnot ok 1 - adds", TESTS))).toBe(false);
});

test.each([
  "Error: connect ECONNREFUSED 127.0.0.1:5432",
  "dial tcp [::1]:5432: connect: connection refused",
  'OperationalError: connection to server at "localhost" (127.0.0.1), port 5432 failed: Connection refused',
  "ConnectionError: HTTPConnectionPool(host='localhost', port=5432): Connection refused",
])("the port is read from: %s", (output) => {
  expect(portsBlamed(failure(output))).toEqual([5432]);
});

test.each([
  ["cat: /srv/data/a.csv: No such file or directory", "/srv/data/a.csv"],
  ["cat: ../shared/a.csv: Permission denied", "/home/me/shared/a.csv"],
  ["FileNotFoundError: [Errno 2] No such file or directory: '/srv/my data'", "/srv/my data"],
  ["error: failed to read `/home/me/lib/Cargo.toml`", "/home/me/lib/Cargo.toml"],
  ["java.io.FileNotFoundException: /srv/a.csv (No such file or directory)", "/srv/a.csv"],
  ["# Error: Cannot find module '../../lib/a'\n# Require stack:\n# - /home/me/app/test/a.js", "/home/me/lib/a.js"],
])("the path is read from: %s", (output, path) => {
  expect(pathsBlamed({ output }, "/home/me/app")).toContain(path);
});

test.each(["warning: unable to access '/home/me/.gitconfig': Permission denied", "Reading /srv/a.csv"])(
  "no path is blamed for: %s",
  (output) => expect(pathsBlamed({ output }, "/home/me/app")).toEqual([]),
);

test("a shell reads a cure's path as it is, whatever is in it", () => {
  const paths = fc.sample(fc.string({ minLength: 1 }), { seed: 1, numRuns: 300 });
  const { stdout } = execaSync("bash", ["-c", `printf '%s\\0' ${grantFlags({ read: paths })}`]);
  expect(stdout.split("\0").slice(0, -1)).toEqual(paths.flatMap((path) => ["--read", path]));
});

test.each([
  ["NODE_ENV", "production", false],
  ["TARGET", "Staging", false],
  ["AWS_REGION", "us-east-1", false],
  ["SHOP_TOKEN", "production", true],
  ["SHOP", "swordfish", true],
  ["DOT_ENV", "A=swordfish", true],
  ["DATABASE_URL", "postgres://me:swordfish@db", true],
])("%s=%s is hidden: %s", (name, value, isHidden) => {
  expect(new Redactor({ [name]: value }).text(value)).toBe(isHidden ? `[$${name}]` : value);
});
