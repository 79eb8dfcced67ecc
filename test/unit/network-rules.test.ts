import fc from "fast-check";
import { upstreamFor } from "../../activities/network/dialer.ts";
import { NetworkPolicy } from "../../activities/network/policy.ts";
import { allows, canonicalHost, covers, HostRule, isPublicAddress, relayedPorts } from "../../core/sandbox/hosts.ts";

test.each([
  ["Example.COM.", "example.com"],
  [" example.com:08080 ", "example.com:8080"],
  ["*.Bücher.example:443", "*.xn--bcher-kva.example:443"],
  ["*", "*"],
  ["*:22", "*:22"],
  ["my_service", "my_service"],
  ["10.0.0.5", "10.0.0.5"],
  ["[0:0:0:0:0:0:0:1]:5432", "[::1]:5432"],
  ["[::ffff:10.0.0.5]", "10.0.0.5"],
])("the rule %j is spelled %s", (written, spelled) => {
  expect(HostRule.parse(written)).toBe(spelled);
  expect(HostRule.parse(spelled)).toBe(spelled);
});

test.each([
  ["https://npm.example.com/left-pad", /write npm\.example\.com$/],
  ["github.com/nodejs/node", /write github\.com$/],
  ["http://localhost/", /write localhost:80$/],
  ["postgres://me:hunter2@db.example:5432/app", /^"postgres:\/\/db\.example:5432\/app" .* write db\.example:5432$/],
  ["localhost", /needs a port/],
  ["127.0.0.1", /needs a port/],
  ["::1", /needs brackets/],
  ["10.0.0.0/8", /range of addresses/],
  ["example.com:0", /port from 1 to 65535/],
  ["example.com:65536", /port from 1 to 65535/],
  ...["", "8080", "010.0.0.1", "a b", "a,b", "a..b", "ex*.com", "*.*.com", "*.10.0.0.1", "a:*", "me@a.com"].map(
    (text): [string, RegExp] => [text, /is not a host: write HOST or HOST:PORT/],
  ),
])("the rule %j is refused with its cure", (written, message) => {
  expect(HostRule.safeParse(written).error?.issues[0]?.message).toMatch(message);
});

test.each([
  [["example.com"], "example.com:443", true],
  [["example.com"], "example.com:22", false],
  [["example.com:443"], "example.com", false],
  [["example.com:443", "*:80"], "example.com", true],
  [["*.example.com"], "a.b.example.com", true],
  [["*.example.com"], "*.b.example.com", true],
  [["*.example.com"], "example.com", false],
  [["*.example.com"], "badexample.com", false],
  [["*.example.com"], "*", false],
  [["*"], "*.example.com", true],
  [["*"], "93.184.216.34", true],
  [["*"], "169.254.169.254", false],
  [["*:5432"], "localhost:5432", false],
  [["localhost:5432"], "[::1]:5432", true],
  [["localhost:5432"], "127.0.0.2:5432", false],
  [["127.0.0.1:5432"], "localhost:5432", false],
  [[], "example.com", false],
])("%j covers %s: %s", (rules, rule, expected) => {
  expect(covers(rules, rule)).toBe(expected);
});

test("a covered rule allows nothing that the rules covering it refuse", () => {
  const hosts = ["a.com", "b.a.com", "c.b.a.com", "localhost", "127.0.0.1", "[::1]", "10.0.0.1", "93.184.216.34"];
  const rule = fc
    .tuple(fc.constantFrom(...hosts, "*", "*.a.com", "*.b.a.com"), fc.constantFrom("", ":80", ":443", ":22"))
    .map((parts) => parts.join(""));
  const destinations = hosts
    .filter((host) => host !== "localhost")
    .flatMap((host) => [80, 443, 22].map((port) => ({ host, port })));
  fc.assert(
    fc.property(fc.array(rule), rule, (ceiling, wanted) => {
      const gained = destinations.filter((each) => allows([wanted], each) && !allows(ceiling, each));
      return !covers(ceiling, wanted) || gained.length === 0;
    }),
    { numRuns: 2000, seed: 1 },
  );
});

test("only ports of localhost are relayed", () => {
  expect(relayedPorts(["localhost:1", "127.0.0.1:1", "[::1]:2", "*:3", "10.0.0.1:4", "a.com"])).toEqual([1, 2]);
});

test.each(
  `127.0.0.1 127.1 2130706433 0x7f.1 0177.0.0.1 １２７.０.０.１ 0.0.0.0 0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254
  100.100.100.200 192.0.0.192 224.0.0.1 255.255.255.255 :: ::1 fe80::1%eth0 fd00:ec2::254 ff02::1 ::ffff:127.0.0.1
  [::ffff:a9fe:a9fe] [::7f00:1] [::ffff:0:7f00:1] 64:ff9b::a00:1 2002:7f00:1:: 2001::1`.split(/\s+/),
)("%s is not public, and no wildcard reaches it", (written) => {
  const host = canonicalHost(written)!;
  expect(isPublicAddress(host)).toBe(false);
  expect(allows(["*"], { host, port: 80 })).toBe(false);
});

test.each(["93.184.216.34", "[2606:2800:220:1::1]", "[64:ff9b::5db8:d822]"])("%s is public", (host) => {
  expect(isPublicAddress(host)).toBe(true);
});

test.each([
  ["registry.example", "tunnel", undefined, undefined, true],
  ["registry.example", "http", "GET", "/a", true],
  ["registry.example", "http", "PUT", "/a", false],
  ["registry.example", "http", "POST", "/a", false],
  ["registry.example", "http", "POST", "/npm/-/npm/v1/security/advisories/bulk", true],
  ["registry.example", "http", "POST", "/a.git/git-upload-pack", true],
  ["registry.example", "http", "POST", "/a.git/git-receive-pack", false],
  ["api.example", "tunnel", undefined, undefined, false],
  ["other.test", "http", "GET", "/a", false],
] as const)("%s by %s %s %s is harmless: %s", (host, protocol, method, path, expected) => {
  const grants = { network: ["*", "api.example"], fetchOnly: ["*.example"], forbidden: [] };
  const policy = new NetworkPolicy(grants, { resolve: async () => [] });
  expect(policy.isHarmless({ host, port: 80, protocol, method, path })).toBe(expected);
});

test.each([
  ["a.example", "", true],
  ["a.example", "*", false],
  ["a.example", "other, .example", false],
  ["a.example", "A.example:443", false],
  ["a.example", "a.example:80,xample", true],
  ["10.1.2.3", "::1/128,10.0.0.0/8", false],
  ["127.0.0.1", "", false],
])("%s with NO_PROXY=%j uses the worker's proxy: %s", (host, NO_PROXY, expected) => {
  const upstream = upstreamFor(
    { host, port: 443, protocol: "tunnel" },
    { HTTPS_PROXY: "proxy.example:3128", NO_PROXY },
  );
  expect(upstream?.href).toBe(expected ? "http://proxy.example:3128/" : undefined);
});
