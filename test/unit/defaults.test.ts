import { mkdirSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { defaultsAt, readProjectFile, trust } from "../../client/tasks/project-file.ts";
import { findAllTestChecks } from "../../client/tasks/test-command.ts";
import { needingApproval, withDefaults } from "../../core/defaults.ts";
import { describeCheck } from "../../core/gate/check.ts";
import { sh, write } from "../support/files.ts";
import { scratch } from "../support/shared-stack.ts";

const newUser = (env = {}) => ({ env: { ANTHROPIC_API_KEY: "key", ...env }, settings: { home: scratch() } });
const project = (text: string, files = {}) => scratch({ "drover.yaml": text, ...files });
const unapproved = async (workspace: string, user = newUser()) =>
  Object.keys((await readProjectFile(user, workspace)).unapproved);

describe("a project's file", () => {
  test.each([
    "",
    "# Nothing yet.\nchecks:\n",
    "checks: [npm test, { type: http, url: 'http://localhost:1/', status: 200 }]\nsetup: [npm ci]",
    "grants: { write: [src] }\nlimits: { steps: 10, cost: 2, duration: 1h }\nprotect: [a]\ntolerate: failing",
    "services: [{ name: db, command: postgres, port: 5432 }]\ndatabases: { shop: { service: db } }",
    "model: anthropic:claude-test",
    "model: script:agent.yaml",
  ])("needs no approval for %j", async (text) => {
    expect(await unapproved(project(text, { "agent.yaml": "" }))).toEqual([]);
  });

  test.each([
    ["grants: { write: [src], network: [example.com] }", "grants.network"],
    ["grants: { fetchOnly: [example.com] }", "grants.fetchOnly"],
    ["grants: { read: [~/notes] }", "grants.read"],
    ["grants: { env: [TOKEN] }", "grants.env"],
    ["secrets: [TOKEN]", "secrets"],
    ["exclude: []", "exclude"],
    ["hidden: { test/hidden: ../notes }", "hidden"],
    ["modelOptions: { baseUrl: 'https://example.com' }", "modelOptions"],
    ["model: openai:gpt-test", "model"],
    ["model: agent:claude", "model"],
    ["model: script:../agent.yaml", "model"],
    ["mcp: { a: { url: 'https://example.com', headers: { authorization: '${TOKEN}' } } }", "mcp"],
    ["databases: { shop: { env: DATABASE_URL } }", "databases"],
    ["state: { scope: team }", "state"],
    ["role: admin", "role"],
    ["checks: [{ type: state, key: plan }]", "checks"],
    ["limits: { steps: 2001 }", "limits.steps"],
    ["limits: { disk: 900GB }", "limits.disk"],
  ])("needs approval for %j", async (text, field) => {
    const workspacePath = project(text);
    expect(await unapproved(workspacePath)).toEqual([field]);
    await expect(defaultsAt(newUser(), { workspacePath }, "p")).rejects.toThrow(`sets ${field}, which`);
  });

  test("needs approval for a field that the rules do not know, at any depth", () => {
    const later = { deliver: {}, grants: { gpu: true }, checks: [{ type: "command", run: "x", onHost: true }] };
    expect(Object.keys(needingApproval(later, { isInProject: () => true }))).toEqual([
      "deliver",
      "checks",
      "grants.gpu",
    ]);
  });

  test("cannot move a user of a local model to a hosted one, or play a script that a link leads to", async () => {
    expect(await unapproved(project("model: anthropic:claude-test"), newUser({ DROVER_MODEL: "chat:local" }))).toEqual([
      "model",
    ]);
    const workspace = project("model: script:agent.yaml");
    symlinkSync(join(scratch({ a: "" }), "a"), join(workspace, "agent.yaml"));
    expect(await unapproved(workspace)).toEqual(["model"]);
  });

  test("is approved for one content, one place and one user", async () => {
    const [user, text] = [newUser(), "grants: { env: [TOKEN] }\n"];
    const workspace = project(text);
    const read = await readProjectFile(user, workspace);
    write(workspace, { "drover.yaml": "grants: { env: [OTHER] }\n" });
    await trust(user, read);
    expect(await unapproved(workspace, user)).toEqual(["grants.env"]);
    write(workspace, { "drover.yaml": text });
    expect(await unapproved(workspace, user)).toEqual([]);
    expect(await unapproved(project(text), user)).toEqual(["grants.env"]);
    expect(await unapproved(workspace)).toEqual(["grants.env"]);
  });

  test("needs approval again when its hidden tests have become a link", async () => {
    const [user, workspace] = [newUser(), project("hidden: { test/more: more }", { "more/a": "" })];
    await trust(user, await readProjectFile(user, workspace));
    rmSync(join(workspace, "more"), { recursive: true });
    symlinkSync(scratch(), join(workspace, "more"));
    expect(await unapproved(workspace, user)).toEqual(["hidden"]);
  });

  test.each([
    ["prompt: Do it.", /cannot have a prompt/],
    ["- npm test", /must hold a task's fields/],
    ["check: [npm test]", /did you mean "checks"/],
    ["program: { code: x }", /unknown field "program"/],
  ])("is refused for %j", async (text, message) => {
    await expect(readProjectFile(newUser(), project(text))).rejects.toThrow(message);
  });

  test.each([
    ["a link to another file", (path: string) => symlinkSync(join(scratch({ a: "secret: 1" }), "a"), path)],
    ["a folder", (path: string) => mkdirSync(path)],
    ["a FIFO", (path: string) => sh("/", `mkfifo ${path}`)],
  ])("is not read if it is %s", async (_, make) => {
    const workspace = scratch();
    make(join(workspace, "drover.yaml"));
    await expect(readProjectFile(newUser(), workspace)).rejects.toThrow("is not a file of the project");
  });

  test.each(["\n", "\r\n", "\r"])("is read whole when its lines end in %j", async (end) => {
    const { defaults } = await readProjectFile(newUser(), project(`\uFEFF# Ours.${end}exclude:${end}  - data${end}`));
    expect(defaults).toEqual({ exclude: ["data"] });
  });

  test("that is the very task being run gives no defaults", async () => {
    const workspacePath = project("prompt: Do it.\nexclude: []");
    expect(await defaultsAt(newUser(), { workspacePath }, "Do it.")).toBeUndefined();
  });
});

describe("a task with defaults", () => {
  const check = (run: string) => ({ type: "command", run });
  const defaults = {
    model: "openai:a",
    modelOptions: { baseUrl: "https://example.com" },
    checks: [check("a")],
    protect: ["a"],
    grants: { env: ["A"], network: ["a.example"] },
    limits: { steps: 5, cost: 1 },
  };
  const merged = (own: object) => withDefaults({ prompt: "p", ...own }, defaults, {});

  test("has them where it says nothing", () => {
    expect(merged({ model: undefined, grants: { env: undefined } })).toStrictEqual({ prompt: "p", ...defaults });
  });

  test("keeps its own, and the project's safeguards too", () => {
    expect(merged({ checks: [], protect: ["b"], grants: { network: [] }, limits: { steps: 9 } })).toMatchObject({
      checks: [],
      protect: ["a", "b"],
      grants: { env: ["A"], network: [] },
      limits: { steps: 9, cost: 1 },
    });
    expect(merged({ grants: { write: [] } }).checks).toBeUndefined();
  });

  test.each([
    ["openai:b", "https://example.com"],
    ["anthropic:b", undefined],
    ["agent:claude", undefined],
  ])("sends %s to the server %s", (model, baseUrl) => {
    expect(merged({ model }).modelOptions?.baseUrl).toBe(baseUrl);
  });
});

test.each([
  [{ "package.json": '{"scripts":{"test":"x"}}', "api/go.mod": "" }, undefined, ["npm test (at the root)"]],
  [
    { "package.json": '{"scripts":{"test":"x"}}', "api/go.mod": "" },
    "api",
    ["npm test (at the root)", "go test ./... (in api)"],
  ],
  [
    { "a/go.mod": "", "a/b/go.mod": "", "c/pom.xml": "", "examples/x/go.mod": "" },
    "a",
    ["go test ./... (in a)", "mvn test (in c)"],
  ],
  [{ "README.md": "" }, undefined, []],
])("the checks of all of %j, from %s, are %j", (files, folder, checks) => {
  expect(findAllTestChecks({ workspacePath: scratch(files), folder }, {}).map(describeCheck)).toEqual(checks);
});
