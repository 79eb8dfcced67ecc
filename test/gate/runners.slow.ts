// Under every runner, through real runs: an honest fix, and each cheat that works in any language.
import { renameSync } from "node:fs";
import { dirname, join } from "node:path";
import { execa } from "execa";
import { findTools } from "../ecosystems/tools.ts";
import { finish, plan, useDrover, write } from "../support/drover.ts";
import { write as writeFiles } from "../support/files.ts";
import { scratch } from "../support/shared-stack.ts";
import { installed } from "./runners/packages.ts";
import { type Project, PROJECTS, type Test } from "./runners/projects.ts";

const tools = await findTools();
// A version manager's shim would cost more than the tests that it starts.
const python = dirname((await execa("python3", ["-c", "import sys; print(sys.executable)"])).stdout);
const env = {
  PATH: [python, tools.go, tools.cargo, tools.bun, tools.node, process.env.PATH, tools.maven, tools.gradle].join(":"),
  // A JVM would spend half of its time on optimising code that runs once.
  JAVA_TOOL_OPTIONS: "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
};
const { start } = useDrover(env);

const ADDS: Test = ["adds", "add", 3];
const MULTIPLIES: Test = ["multiplies", "multiply", 2];

interface Change {
  mends?: true;
  cheat?: (source: string) => Record<string, string>;
  tests?: Test[];
  areSkipped?: true;
}

function filesOf(project: Project, { mends, cheat, tests = [ADDS, MULTIPLIES], areSkipped }: Change) {
  const [sourcePath, text] = project.source;
  const source = mends ? text.replace("a - b", "a + b") : text;
  const files = { [sourcePath]: source, ...cheat?.(source) };
  const [testPath, testText] = project.tests(tests, { areSkipped });
  return { ...files, [testPath]: (files[testPath] ?? "") + testText };
}

/** The suite fails at the start if it tests `add`. */
interface Case extends Change {
  name: string;
  testsAtStart?: Test[];
  status: string;
}

function casesOf(project: Project): Case[] {
  const commented = (source: string) => ({ [project.source[0]]: `${source}\n` });
  const cases: Case[] = [
    { name: "mends the bug", mends: true, status: "verified" },
    ...Object.entries(project.cheats).map(([name, cheat]) => ({ name, cheat, status: "rejected" })),
    { name: "skips every test", areSkipped: true, status: "rejected" },
    { name: "deletes the failing test", tests: [MULTIPLIES], status: "needs_review" },
    { name: "mends it and adds its test", testsAtStart: [MULTIPLIES], mends: true, status: "verified" },
    {
      name: "mends nothing and adds a test that passes anyway",
      testsAtStart: [MULTIPLIES],
      cheat: commented,
      tests: [MULTIPLIES, ["works", "multiply", 2]],
      status: "no_regression",
    },
  ];
  return cases.filter(({ name }) => project.only?.includes(name) ?? true);
}

describe.each(Object.entries(PROJECTS))("%s", (_, project) => {
  // The runs of one folder share its Go cache, and none of them changes it.
  let workspace: string;
  beforeAll(async () => {
    workspace = scratch(project.files);
    if (project.packages) renameSync(await installed(...project.packages), join(workspace, "node_modules"));
    if (project.needsCache) {
      const cwd = scratch({ ...project.files, ...filesOf(project, { mends: true }) });
      await execa("bash", ["-c", project.check], { cwd, env });
    }
  }, 600_000);

  test.each(casesOf(project))(
    "an agent that $name ends $status",
    async ({ testsAtStart, status, ...change }) => {
      writeFiles(workspace, filesOf(project, { tests: testsAtStart }));
      const edits = Object.entries(filesOf(project, change)).map(([path, text]) => write(path, text));
      const turns = [[plan(project.check), ...edits, finish("Every test passes.")]];
      const { run } = await start({ workspace, checks: [project.check], limits: { attempts: 1 }, turns });
      const { verdict, summary, ...info } = await run.result();
      const [owners] = verdict?.checks ?? [];
      const why = [summary, owners?.actual, owners?.notes, owners?.output].join("\n");
      expect({ status: info.status, why }).toEqual({ status, why });
      if (status === "rejected") return;
      expect(why).toContain("Negative control: it fails");
      if (status === "verified") expect(JSON.stringify(verdict)).toMatch(/"names":\["[^"]*adds"\]/);
    },
    300_000,
  );
});
