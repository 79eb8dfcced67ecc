import { join } from "node:path";
import { loadScript } from "../../client/tasks/data-file.ts";
import { loadTask } from "../../client/tasks/load.ts";
import { clip } from "../../core/text.ts";
import { durationMs, formatDuration } from "../../core/units.ts";
import { scratch } from "../support/shared-stack.ts";

const saved = (content) => join(scratch({ task: content }), "task");
const TASK = { prompt: "Почини 日付.\nThen stop.\n", checks: [{ type: "command", run: "npm test" }] };
const YAML = "prompt: |\n  Почини 日付.\n  Then stop.\nchecks:\n  - npm test # all of them\nsetup:\n";

test.each([
  ["YAML", YAML],
  ["a BOM and CRLF", `\ufeff${YAML.replaceAll("\n", "\r\n")}`],
  ["document markers", `---\n${YAML}...\n`],
  ["a Markdown fence", `\n\`\`\`yaml\r\n${YAML}\`\`\`\n`],
  ["no-break spaces for indentation", YAML.replaceAll("\n  ", "\n\u00a0\u00a0")],
  ["no-break spaces after a key and a dash", YAML.replace(": ", ":\u00a0").replace("- ", "-\u00a0")],
  ["JSON with no-break spaces", JSON.stringify(TASK, null, "\u00a0").replaceAll('": ', '":\u00a0')],
  ["JSON", JSON.stringify(TASK)],
  ["JSON with a BOM, tabs and CRLF", `\ufeff${JSON.stringify(TASK, null, "\t").replaceAll("\n", "\r\n")}`],
])("a task is read from %s", async (_, content) => {
  expect(await loadTask(saved(content))).toEqual(TASK);
});

test.each([
  ["a misspelled field", "prompt: x\ncheks: [ls]", /unknown field "cheks" \(did you mean "checks"\?\)/],
  ["a misspelled inner field", "prompt: x\nlimits: { step: 3 }", /limits: .*did you mean "steps"/],
  ["no prompt", "name: x", /prompt: is missing/],
  ["nothing", "", /is not a task/],
  ["plain text", "Fix the parser.", /is not a task/],
  ["a colon in plain text", "prompt: Fix this: the parser", /line 1.*in quotes/s],
  ["a field given twice", "prompt: a\nprompt: b", /unique.*line 2/],
  ["two documents", "prompt: a\n---\nprompt: b", /line 2.*one task/s],
  ["a glob without quotes", "prompt: x\nexclude:\n  - *.pem", /\*\.pem.*in quotes/s],
  ["a value that holds itself", "prompt: x\noutput: &a { items: *a }", /\*a/],
  [
    "text that a # would cut short",
    "name: x\nprompt: Fix bug #42 in the parser",
    /line 2.*"#42 in the parser".*in quotes/s,
  ],
  ["a command that starts with !", "prompt: x\nchecks:\n  - ! grep -r TODO src", /line 3.*in quotes/s],
  ["a // comment on top", "// Nightly\nprompt: x", /Line 1: A comment starts with #/],
  ["a // comment in JSON", '{\n  // Why\n  "prompt": "x"\n}', /ine 2: A comment starts with #/],
  ["a // comment after a number", "prompt: x\nlimits:\n  steps: 3 // few", /line 3: A comment starts with #/],
  ["a no-break space in braces", "prompt: x\nlimits: {\u00a0steps: 3 }", /line 2: .*no-break space/],
  ["words around a fence", "Here it is:\n```yaml\nprompt: x\n```\n", /Remove the ``` lines/],
  ["a number that may mean two things", 'prompt: x\nlimits: { steps: "3,000" }', /steps: expected a whole number/],
  ["a grant with nothing after it", "prompt: x\ngrants:\n  write:", /grants.write: expected array/],
  ["a tab for indentation", "prompt: x\nlimits:\n\tsteps: 3", /Tabs are not allowed.*line 3/],
  ["a wrong duration", "prompt: x\nlimits: { duration: soon }", /limits.duration: expected a duration/],
  ["a wrong model", "prompt: x\nmodel: gpt-5", /not a model name.*openai:NAME/],
  ["UTF-16", Buffer.from("\ufeffprompt: x", "utf16le"), /Save it as UTF-8/],
  ["too much", `prompt: ${"x".repeat(2 ** 20)}`, /larger than 1 MiB/],
])("a file with %s gets a message that names the file and the cause", async (_, content, message) => {
  const path = saved(content);
  const error = await loadTask(path).catch((thrown) => thrown);
  expect(error).toMatchObject({ name: "UsageError", message: expect.stringMatching(message) });
  expect(error.message).toContain(path);
});

test("a number or a boolean in quotes is read where the field takes no text", async () => {
  const text =
    'prompt: "42"\nexpectChange: "true"\nlimits: { steps: "3000" }\nchecks: ["true", { type: command, run: "1", exitCode: "2" }]';
  expect(await loadTask(saved(text))).toEqual({
    prompt: "42",
    expectChange: true,
    limits: { steps: 3000 },
    checks: [
      { type: "command", run: "true" },
      { type: "command", run: "1", exitCode: 2 },
    ],
  });
});

test("a prompt keeps its own fences, slashes and no-break spaces", async () => {
  const prompt = "```js\n// a\u00a0b\n\u00a0c:\u00a0d\n```\n";
  expect(await loadTask(saved(`prompt: |\n${prompt.replace(/^(?=.)/gm, "  ")}`))).toEqual({ prompt });
});

test("a missing file and a folder are named as such", async () => {
  await expect(loadTask(join(scratch(), "task"))).rejects.toThrow(/no such file/);
  await expect(loadTask(scratch())).rejects.toThrow(/it is a folder/);
});

test("a script is found beside its task, unless the model is overridden", async () => {
  const path = saved("prompt: x\nmodel: script:agent.yaml");
  expect((await loadTask(path)).model).toBe(`script:${join(path, "../agent.yaml")}`);
  expect((await loadTask(path, { model: "script:other.yaml" })).model).toBe("script:other.yaml");
});

test("a script may reuse a turn, and a wrong one is shown the right form", async () => {
  const { turns } = await loadScript(saved("turns:\n  - &look { calls: [{ tool: prove }] }\n  - *look"));
  expect(turns).toEqual(Array(2).fill({ calls: [{ tool: "prove" }] }));
  await expect(loadScript(saved("turns: [{ tool: bash }]"))).rejects.toThrow(/turns\[0\].*expected a turn/);
});

test("durations are read and written", () => {
  expect(["90s", "1h30m", "1h 30m", "0.5d", "250ms", "30", 2].map(durationMs)).toEqual([
    9e4, 54e5, 54e5, 432e5, 250, 3e4, 2000,
  ]);
  expect(["1 hour", "-5s", "5x"].map(durationMs)).toEqual([NaN, NaN, NaN]);
  expect([250, 1500, 60_000, 61_000, 5_400_000].map(formatDuration)).toEqual(["250ms", "1.5s", "1m", "1m1s", "1h30m"]);
});

test("clipping never splits a character", () => {
  for (let length = 0; length < 12; length++) {
    const clipped = clip("😀".repeat(100), length);
    expect(clipped.isWellFormed()).toBe(true);
    expect(clipped.length).toBeLessThan(50);
  }
});
