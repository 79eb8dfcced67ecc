// What can be tested without a Mac: the profile's text, and the handling of processes with no confinement around them.
import { existsSync, mkdtempSync, readFileSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { compileProfile, developerTools } from "../../activities/sandbox/seatbelt/profile.ts";
import { confinedToCopy, GroupSandbox, openSeatbelt } from "../../activities/sandbox/seatbelt/seatbelt.ts";
import { printed, sh, until, writeFiles } from "../support/sandbox.ts";

const NOTHING = { readable: [], hidden: [], own: [], writable: [], outboundPorts: [], servedPorts: [] };

/** The rules that `access` adds to those of every profile, with the parameters filled in. */
function rulesFor(access) {
  const [, profile, ...rest] = compileProfile({ ...NOTHING, ...access });
  const paths = rest.filter((word) => /^P\d+=/.test(word)).map((word) => word.replace(/^P\d+=/, ""));
  const added = profile.slice(compileProfile(NOTHING)[1].length + 1);
  return added.replace(/\(param "P(\d+)"\)/g, (_, index) => paths[index]).split("\n");
}

test("with no grants, a profile denies by default and names no network", () => {
  const [flag, profile, ...rest] = compileProfile(NOTHING);
  expect([flag, rest]).toEqual(["-p", ["--"]]);
  expect(profile).toMatch(/^\(version 1\)\n\(deny default\)\n/);
  expect(profile).not.toMatch(/network|allow default|param/);
  expect(profile.split("(").length).toBe(profile.split(")").length);
});

test("a path is a parameter, whatever it holds", () => {
  const path = '/a")) (allow default) ;\n=é';
  const words = compileProfile({ ...NOTHING, readable: [path] });
  expect(words[1]).not.toContain("allow default");
  expect(words.slice(2)).toEqual(["-D", `P0=${path}`, "--"]);
});

test("hidden paths override readable ones, and the sandbox's own override both", () => {
  const access = { readable: ["/u"], hidden: ["/u/data"], own: ["/u/data/1"], writable: ["/u/data/1/src", "/outside"] };
  expect(rulesFor(access)).toEqual([
    "(allow file-read* file-map-executable (subpath /u))",
    "(deny file-read* file-map-executable (subpath /u/data))",
    "(allow file-read-metadata (literal /u) (literal /u/data))",
    "(allow file-read* file-map-executable (subpath /u/data/1))",
    "(allow file-write* network-bind network-inbound network-outbound (subpath /u/data/1/src))",
    "(deny file-write-unlink (literal /u/data/1/src) (literal /outside))",
  ]);
});

test("only the named ports of localhost are open, and only declared ones can be served", () => {
  expect(rulesFor({ outboundPorts: [50000], servedPorts: [3000] })).toEqual([
    '(allow network-outbound (remote tcp "localhost:50000") (remote tcp "localhost:3000"))',
    '(allow network-bind network-inbound (local tcp "localhost:3000"))',
  ]);
  for (const port of ["*", 0, 65_536]) expect(() => rulesFor({ servedPorts: [port] })).toThrow("is not a port");
});

test("a granted port of localhost is refused, since its connections could not be recorded", async () => {
  const spec = { files: { type: "directory", root: "/unused" }, egress: { relayedPorts: [5432] } };
  await expect(openSeatbelt(spec)).rejects.toThrow(/localhost:5432.*`services`/);
});

test("Apple's tools get the whole of the selected Xcode, whatever its name", () => {
  expect(developerTools("/Volumes/x/Xcode_26.6.app/Contents/Developer")).toBe("/Volumes/x/Xcode_26.6.app");
  expect(developerTools("/Library/Developer/CommandLineTools")).toBe("/Library/Developer/CommandLineTools");
});

test("a clone can write only its copy", () => {
  const [program, , profile, ...rest] = confinedToCopy({ from: "/pool/a", to: "/pool/b" });
  const written = [...profile.matchAll(/allow file-write\* .*"(P\d+)"/g)].map(([, name]) => `${name}=/pool/b`);
  expect([program, written.length]).toEqual(["/usr/bin/sandbox-exec", 1]);
  expect(rest).toEqual(expect.arrayContaining([...written, expect.stringMatching(/=\/pool\/a$/)]));
});

describe("a sandbox", () => {
  const top = realpathSync(mkdtempSync(join(tmpdir(), "drover-seatbelt-")));
  const tmpDirectory = writeFiles(join(top, "Library/Application Support/drover/work", "t".repeat(50)), {});
  const files = { type: "directory", root: writeFiles(join(top, "root"), { "workspace/": "" }) };
  const spec = { files, tmpDirectory, workspacePath: join(top, "original"), hiddenPaths: [] };
  const open = (more = {}) => openSeatbelt({ ...spec, host: { path: "/usr/bin", home: join(top, "home") }, ...more });
  afterAll(() => rmSync(top, { recursive: true }));

  test("has a TMPDIR that leaves room for a socket's name, until it is closed", async () => {
    const sandbox = await open();
    const { TMPDIR } = sandbox.options.env;
    expect([TMPDIR.length + 60 <= 103, realpathSync(TMPDIR), sandbox.tmpAlias]).toEqual([true, tmpDirectory, TMPDIR]);
    await sandbox.close();
    expect(existsSync(TMPDIR)).toBe(false);
  });

  test.each([false, true])("may have certificates checked if hosts are granted: %s", async (hasGrantedHosts) => {
    const sandbox = await open({ egress: { relayedPorts: [], hasGrantedHosts } });
    await sandbox.close();
    const words = sandbox.options.wrapper.join("\n");
    expect(words.includes('(allow mach-lookup (global-name "com.apple.trustd.agent"))')).toBe(hasGrantedHosts);
    expect(words).toMatch(/^P\d+=\/Library\/Preferences\/com.apple.dt.Xcode.plist$/m);
    for (const prefix of ["net.routetable.", "kern.proc.pid.", "kern.proc.pgrp."])
      expect(words).toContain(`(sysctl-name-prefix "${prefix}")`);
  });
});

describe("process groups", () => {
  const root = writeFiles(mkdtempSync(join(tmpdir(), "drover-seatbelt-")), { "workspace/ticks": "" });
  const open = () => new GroupSandbox(root, { wrapper: [], env: { PATH: process.env.PATH } });
  const ticks = () => readFileSync(join(root, "workspace/ticks")).length;
  const TICK = "while :; do echo >> ticks; sleep 0.01; done";
  const expectStill = async () => {
    await sleep(50);
    const before = ticks();
    await sleep(100);
    expect(ticks()).toBe(before);
  };
  afterAll(() => rmSync(root, { recursive: true }));

  test("pass on input, variables, output and the exit code", async () => {
    const options = { stdin: Buffer.from("in"), env: { X: "x" } };
    expect(await sh(open(), "cat; echo $X >&2; exit 3", options)).toEqual({ exitCode: 3, stdout: "in", stderr: "x\n" });
  });

  test("end whole: with their first process, at a timeout and past the output limit", async () => {
    expect(await sh(open(), `${TICK} & echo ok`)).toEqual(printed("ok\n"));
    const slow = await open().run({ argv: ["sh", "-c", `trap '' TERM; ${TICK} & wait`], timeoutMs: 100 });
    expect(slow).toMatchObject({ exitCode: 137, timedOut: true });
    expect(await open().run({ argv: ["yes"], limits: { outputBytes: 1000 } })).toMatchObject({ exceeded: "output" });
    await expectStill();
  });

  test("stop during a pause, go on after it and end with their sandbox", async () => {
    const sandbox = open();
    const service = sh(sandbox, TICK).catch((error) => error.message);
    await sandbox.whilePaused(expectStill);
    const before = ticks();
    await until(() => ticks() > before);
    await sandbox.close();
    expect(await service).toBe("The sandbox is closed.");
    await expectStill();
  });
});
