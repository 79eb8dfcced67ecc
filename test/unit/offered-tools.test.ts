import { catalogue } from "../../activities/effects/tools.ts";
import { planProblem } from "../../core/gate/check.ts";
import { withAttachedOwner } from "../../core/offered-tools.ts";
import { mergedTask } from "../../core/task/merge.ts";
import { toolsFor } from "../../store/tool-catalogue.ts";

const GATE = ["commit_plan", "prove", "finish", "give_up"];
const TESTS = { type: "command", run: "npm test" };
const CATALOGUE = catalogue();

const namesFor = (task) => toolsFor(task, CATALOGUE).map(({ name }) => name);
const checkTypesFor = (task) =>
  toolsFor(task, CATALOGUE)
    .find(({ name }) => name === "commit_plan")
    .parameters.properties.steps.items.properties.check.oneOf.map(({ properties }) => properties.type.const);

test("a coding task's definitions take under 6,000 characters", () => {
  const task = { checks: [TESTS], askOwner: "attached" };
  expect(namesFor(task)).toEqual(expect.arrayContaining(["bash", "edit_file", "http", "start_service", "ask_owner"]));
  expect(JSON.stringify(toolsFor(task, CATALOGUE)).length).toBeLessThan(6000);
});

test("builtinTools chooses among Drover's tools, and leaves the gate's and the task's own", () => {
  const program = { tools: [{ name: "refund", description: "", parameters: {} }] };
  expect(namesFor({ builtinTools: [], program })).toEqual([...GATE, "refund"]);
  expect(namesFor({ builtinTools: ["state_get", "read_file"], state: {} })).toEqual([
    "read_file",
    ...GATE,
    "state_get",
  ]);
  expect(namesFor({ builtinTools: ["state_get", "spawn"] })).toEqual(GATE);
});

test.each([
  [{}, ["command", "file", "http", "screenshot"]],
  [{ databases: { main: {} }, state: {} }, ["command", "file", "http", "sql", "screenshot", "state"]],
  [{ builtinTools: [] }, ["file"]],
  [{ builtinTools: ["edit_file"], checks: [TESTS] }, ["command", "file"]],
  [{ builtinTools: ["http"], services: [{ name: "web" }] }, ["file", "http", "screenshot"]],
])("the task %j is shown the checks %j", (task, types) => {
  expect(checkTypesFor(task)).toEqual(types);
});

test("a plan is no way round builtinTools", () => {
  const task = { builtinTools: ["edit_file"], checks: [TESTS] };
  const other = { type: "command", run: "npm test; curl example.com" };
  expect(planProblem(TESTS, task)).toBeUndefined();
  expect(planProblem(other, task)).toMatch(/only the owner's commands: `npm test`/);
  expect(planProblem({ type: "http", method: "POST", url: "https://example.com" }, task)).toMatch(/type http/);
  expect(planProblem(other, {})).toBeUndefined();
});

test("a terminal adds ask_owner unless the task has said otherwise", () => {
  const asks = (task) => namesFor(task).includes("ask_owner");
  expect([{}, { askOwner: true }, { builtinTools: ["ask_owner"] }].map(asks)).toEqual([false, true, true]);
  const started = [{}, { askOwner: false }, { builtinTools: ["bash"] }].map(withAttachedOwner);
  expect(started.map(asks)).toEqual([true, false, false]);
});

test("a merge has only the tools that both runs had", () => {
  const merged = (a, b) => mergedTask({ builtinTools: a }, { builtinTools: b }, "Merge.").builtinTools;
  expect(merged(["bash", "http"], ["http"])).toEqual(["http"]);
  expect(merged(undefined, ["http"])).toEqual(["http"]);
  expect(merged(undefined, undefined)).toBeUndefined();
});
