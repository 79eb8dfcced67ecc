import { explainRefusals } from "../../activities/obstacles/refusals.ts";

const site = { workspacePath: "/home/me/app", host: { home: "/home/me", path: "/home/me/.pyenv/shims:/home/me/bin" } };
const CONFINEMENTS = {
  overlay: { backend: "overlay", mechanisms: ["namespaces"] },
  directory: { backend: "directory", mechanisms: ["landlock"] },
  macOS: { backend: "directory", mechanisms: ["seatbelt"] },
};
const explain = (where, output, { grants = { write: ["src"], read: ["~/data"] }, exitCode = 1 } = {}) =>
  explainRefusals(output, { grants, site, confinement: CONFINEMENTS[where], exitCode }).map(({ text }) => text);

describe.each([
  ["overlay", "EROFS", "Read-only file system"],
  ["directory", "EACCES", "Permission denied"],
  ["macOS", "EPERM", "Operation not permitted"],
])("a refused write on %s", (where, code, words) => {
  const messages = (path) => [
    `bash: line 1: ${path}: ${words}`,
    `sh: 1: cannot create ${path}: ${words}`,
    `mkdir: cannot create directory ‘${path}’: ${words}`,
    `mv: cannot move 'src/a' to '${path}': ${words}`,
    `sed: couldn't open temporary file ${path}: ${words}`,
    `Error: ${code}: ${words.toLowerCase()}, open '${path}'`,
    `OSError: [Errno 13] ${words}: '${path}'`,
    `go: open ${path}: ${words.toLowerCase()}`,
    `java.io.FileNotFoundException: ${path} (${words})`,
  ];
  const expectAll = (outputs, text) => {
    for (const output of outputs) {
      expect([output, explain(where, output)]).toEqual([output, [expect.stringContaining(text)]]);
    }
  };

  test("in the workspace names grants.write", () => {
    expectAll([...messages("docs/b"), ...messages("/home/me/app/docs/b"), `${words} (os error 13)`], "grants.write");
    expect(explain(where, messages("a")[0], { grants: { write: [] } })).toEqual([expect.stringContaining("read-only")]);
  });

  test("elsewhere says that no grant would help", () => {
    expectAll([...messages("/usr/lib/x"), ...messages("/home/me/data/x")], "No grant allows");
  });
});

test.each([
  ["overlay", "cat: /home/me/notes: No such file or directory"],
  ["overlay", "FileNotFoundError: [Errno 2] No such file or directory: '/srv/my data'"],
  ["directory", "cat: /home/me/notes: Permission denied"],
  ["macOS", "ls: /home/me/notes: Operation not permitted"],
])("on %s, %s names grants.read", (where, output) => {
  expect(explain(where, output)).toEqual([expect.stringMatching(/^\/(home\/me\/notes|srv\/my data) .*grants\.read/)]);
});

test.each([
  "cat: nope: No such file or directory",
  "cat: ../nope: No such file or directory",
  "cat: /tmp/build/out.log: No such file or directory",
  "cat: /drover/home/.npmrc: No such file or directory",
  "cat: /home/me/data/nope: No such file or directory",
  "cat: /home/me/.pyenv/version: No such file or directory",
  "cat: /etc/shadow: Permission denied",
  "cat: docs/locked: Permission denied",
  "bash: line 1: src/locked: Permission denied",
  "git@example.com: Permission denied (publickey).",
  "ERROR: permission denied for table users",
  "GET /api/users failed: permission denied",
  "bash: line 1: kill: (1) - Operation not permitted",
  "chown: changing ownership of 'src/a': Operation not permitted",
  "PASS reports a read-only file system to the user",
])("an ordinary failure raises no alarm: %s", (output) => {
  expect([explain("overlay", output), explain("directory", output)]).toEqual([[], []]);
});

test("nor does a script that is not executable, or a file that the host lacks too", () => {
  expect(explain("directory", "bash: line 1: ./run.sh: Permission denied", { exitCode: 126 })).toEqual([]);
  expect(explain("directory", "cat: /srv/nope: No such file or directory")).toEqual([]);
});
