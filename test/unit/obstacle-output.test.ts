import { execaSync } from "execa";
import fc from "fast-check";
import {
  blamesDirectConnection,
  blamesFetch,
  hostsBlamed,
  mayLackFile,
  pathsBlamed,
  portsBlamed,
} from "../../activities/obstacles/output.ts";
import { withoutPrivate } from "../../activities/obstacles/refusals.ts";
import { Redactor } from "../../activities/workspace/redactor.ts";
import { grantFlags } from "../../core/sandbox/obstacles.ts";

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
  ["not ok 1 - answers 403 to a stranger", TESTS],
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

test("a test's name is no sign of the sandbox", () => {
  const output = "# Subtest: retries an Error with EAI_AGAIN\nnot ok 1 - retries an Error with EAI_AGAIN";
  expect(blamesDirectConnection(failure(output, TESTS))).toBe(false);
  expect(blamesDirectConnection(failure(`${output}\n  error: 'getaddrinfo EAI_AGAIN db'`, TESTS))).toBe(true);
});

test.each([
  ["", {}, true],
  ["# Error: Cannot find module 'sibling'", TESTS, true],
  ["E   ImportError: No module named sibling", TESTS, true],
  ["ok 1 - says not found\nnot ok 2 - adds", TESTS, false],
  ["AssertionError: 2 != 3", {}, false],
])("a linked folder may be the cause of %j, %j: %s", (output, more, expected) => {
  expect(mayLackFile(failure(output, more))).toBe(expected);
});

test("no grant is suggested for what may hold credentials", () => {
  const open = {
    network: ["example.com", "10.0.0.5:8080"],
    read: ["/home/me/lib", "/home/me/lib/.data", "/srv/a.csv"],
  };
  const network = ["169.254.169.254", "169.254.170.2:8080", "[fd00:ec2::254]"];
  const inHome = ["", "/.ssh", "/.aws/config", "/.config/gh/hosts.yml", "/shop/.env", "/Downloads/deploy.pem"];
  const read = ["/home", "/srv/state", "/srv/state/drover/keys", ...inHome.map((path) => `/home/me${path}`)];
  const asked = { network: [...open.network, ...network], read: [...open.read, ...read] };
  expect(withoutPrivate(asked, { user: "/home/me", drover: "/srv/state/drover" })).toEqual({
    needs: open,
    withheld: [...network, ...read],
  });
});

test("a shell fills in a cure's hidden value", () => {
  const flags = grantFlags({ network: ["[$API]:8443"], read: ["[$DATA]/my file"] });
  const { stdout } = execaSync("bash", ["-c", `printf '%s,' ${flags}`], { env: { API: "a.example", DATA: "/a b" } });
  expect(stdout).toBe("--allow-host,a.example:8443,--read,/a b/my file,");
});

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
