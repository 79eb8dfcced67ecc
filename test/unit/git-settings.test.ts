import fs from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { folderId } from "../../store/disk.ts";
import { hostSettings, sandboxSettings } from "../../store/git/allow-list.ts";
import { formatConfig, parseConfig } from "../../store/git/config.ts";
import { overridesFor } from "../../store/git/overrides.ts";
import { redactReftable, redactUrls } from "../../store/git/redact.ts";
import { newestHere } from "../../store/trace/last-run.ts";
import { scratch } from "../support/shared-stack.ts";

const settingsOf = (pairs: Record<string, string>) => Object.entries(pairs).map(([key, value]) => ({ key, value }));
const pairsOf = (settings) => Object.fromEntries(settings.map(({ key, value }) => [key, value]));

test("git reads any settings back as they were written", async () => {
  const text = (units: string) => fc.string({ unit: fc.constantFrom(...units.split("")), maxLength: 8 });
  const key = fc.oneof(
    fc.constant("a.b"),
    text('aB. "\\[]#;\xe9').map((subsection) => `a.${subsection}.b`),
  );
  const settings = fc.sample(fc.record({ key, value: text('n "\\\n\t\r#;=[\xe9') }), { seed: 1, numRuns: 2000 });
  const read = await parseConfig(formatConfig(settings));
  expect(read.map(({ key, value }) => [key, value])).toEqual(settings.map(({ key, value }) => [key, value]));
});

test.each([
  ["https://token@host/a.git", "https://host/a.git"],
  ["https://me@corp:p@s's@host:8443/a@1", "https://host:8443/a@1"],
  ["pull HTTP://me:pass@host/a?token=x&y=1: Fast-forward", "pull HTTP://host/a: Fast-forward"],
  ["https://host/a?sig=a:b", "https://host/a"],
  ["persistent::https://me:pass@host", "persistent::https://host"],
  ["git+ssh://git:pass@host/a", "git+ssh://git@host/a"],
  ["git@host:a.git", "git@host:a.git"],
  ["Me <me@host> clone: from https://host me@host", "Me <me@host> clone: from https://host me@host"],
])("%s is redacted to %s", (text, clean) => expect(redactUrls(text)).toBe(clean));

test("a sandbox gets no unknown text, no rewriting to SSH, and no filter's password", () => {
  const given = settingsOf({
    "tool.login": "me",
    "tool.isquiet": "true",
    "url.git@host:.insteadof": "https://host/",
    "url.git@host:.pushinsteadof": "work:",
    "submodule.a.update": "!make",
    "filter.sealed.clean": "seal --token abc",
    "filter.open.clean": "TOKEN=$TOKEN ~/bin/open",
    "filter.crypt.smudge": ".git/crypt/smudge",
    "transcrypt.password": "abc",
  });
  expect(pairsOf(sandboxSettings(given, "/home/me"))).toEqual({
    "tool.isquiet": "true",
    "url.git@host:.pushinsteadof": "work:",
    "filter.sealed.clean": "false",
    "filter.open.clean": "TOKEN=$TOKEN /home/me/bin/open",
    "filter.crypt.smudge": "false",
  });
});

test("the host gets a known filter from its PATH, and no other", () => {
  const given = settingsOf({
    "filter.a.clean": '"./bin/git-crypt" clean',
    "filter.b.clean": "git-lfs clean -- %f; ./run",
    "filter.c.clean": "./run; /git-lfs clean",
  });
  expect(pairsOf(hostSettings(given))).toEqual({
    "filter.a.clean": "git-crypt clean",
    "filter.c.clean": "git-lfs clean",
  });
});

test("a checkout overrides the global settings that may run one of its files, and no others", () => {
  const kept = settingsOf({
    "core.hookspath": "~/.githooks",
    "core.fsmonitor": "true",
    "core.pager": "delta --config=/etc/delta.conf",
    "core.editor": '"/Applications/Some Editor" -w',
    "core.sshcommand": "ssh -i ~/.ssh/work",
    "filter.lfs.process": "/opt/bin/git-lfs filter-process",
    "credential.helper": "vault.sh",
    "alias.new": "log origin/main..",
    "alias.up": "!git fetch && git log origin/main",
    "remote.origin.url": "../other",
  });
  expect(overridesFor(kept)).toEqual([]);
  const given = settingsOf({
    "core.pager": "tools/pager",
    "alias.check": "!sh check.sh",
    "filter.lfs.clean": "bin/git-lfs clean -- %f",
    "filter.strip.clean": "python3 -m nbstripout",
    "filter.seal.process": "seal",
    "merge.lock.driver": "npx merge-lock %A %O %B",
    "mergetool.own.cmd": "node ./merge $MERGED",
  });
  expect(pairsOf(overridesFor(given))).toEqual({
    "core.pager": "cat",
    "alias.check": "!false",
    "filter.lfs.clean": "git-lfs clean -- %f",
    "filter.strip.clean": "",
    "filter.seal.process": "",
    "filter.seal.required": "true",
    "merge.lock.driver": "git merge-file %A %O %B",
    "mergetool.own.cmd": "false",
  });
});

test("a reftable whose reflog holds a token keeps its refs alone", () => {
  // Git 2.56 wrote the first, and reads the second.
  const [withToken, refsAlone] = ["with-token", "refs-alone"].map((name) =>
    fs.readFileSync(new URL(`../fixtures/reftable/${name}.ref`, import.meta.url)),
  );
  expect(redactReftable(withToken).equals(refsAlone)).toBe(true);
  expect(redactReftable(refsAlone)).toBe(refsAlone);
});

describe("`last`", () => {
  const files = ["app/.git/HEAD", "app/a/x", "app/b/x", "app/lib/.git", "plain/in/x", "other/x"];
  const top = fs.realpathSync(scratch(Object.fromEntries(files.map((path) => [path, ""]))));
  const runIn = (name: string) => ({ name, workspacePath: join(top, name), workspaceId: folderId(join(top, name)) });
  const around = (path: string) => (path.startsWith(top) ? [path, ...around(join(path, ".."))] : []);
  const lastIn = (here: string, runs) => newestHere(runs, around(join(top, here)))?.name;

  test.each([
    ["app/a", ["other", "app", "app/a"], "app"],
    ["app/a", ["app/b", "app/a", "app"], "app/a"],
    ["app/a", ["app/b"], undefined],
    ["app", ["app/lib", "app/b", "app"], "app/b"],
    ["app/lib", ["app", "app/lib"], "app/lib"],
    ["app/lib", ["other", "app"], "app"],
    ["plain/in", ["plain", "plain/in"], "plain/in"],
    [".", ["app", "plain"], undefined],
  ])("in %s, of runs in %j, newest first, is the one in %s", (here, folders, expected) => {
    expect(lastIn(here, folders.map(runIn))).toBe(expected);
  });

  test("follows a folder that has swapped names with another, and takes an older release's run by its path", () => {
    for (const name of ["one", "two"]) fs.mkdirSync(join(top, name));
    const runs = [runIn("one"), { ...runIn("other"), workspaceId: undefined }];
    fs.renameSync(join(top, "one"), join(top, "old"));
    fs.renameSync(join(top, "two"), join(top, "one"));
    expect(["old", "one", "other"].map((here) => lastIn(here, runs))).toEqual(["one", undefined, "other"]);
  });
});
