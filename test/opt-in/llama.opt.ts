import { cpSync } from "node:fs";
import { join } from "node:path";
import { jest } from "@jest/globals";
import { stepsOf, useDrover } from "../support/drover.ts";
import { CHECKOUT } from "../support/installed.ts";
import { scratch } from "../support/shared-stack.ts";
import { startLlama } from "./llama.ts";

jest.setTimeout(1_200_000);
const { play } = useDrover();
let llama;
beforeAll(async () => (llama = await startLlama()));
afterAll(() => llama.stop());

const onLlama = (maxOutputTokens) => ({
  model: llama.model,
  modelOptions: { baseUrl: llama.baseUrl, temperature: 0, seed: 1, maxOutputTokens },
  turns: [],
});
const turnsOf = (steps) => steps.filter(({ kind }) => kind === "model");
const report = (text) => process.stderr.write(`${text}\n`);

test("a real model drives the loop, and the verdict is true whether or not it mends the bug", async () => {
  const workspace = scratch();
  cpSync(join(CHECKOUT, "examples/demo/project"), workspace, { recursive: true });
  const { run, info, steps } = await play({
    ...onLlama(200),
    workspace,
    prompt: "Dates with a time zone are parsed wrongly by src/parse-date.js. Fix it.",
    checks: ["npm test"],
    limits: { steps: 10, attempts: 2 },
  });
  report(`${info.status} (${info.summary}): ${steps.map(({ kind, intent }) => intent.tool ?? kind).join(", ")}`);
  for (const { outcome } of turnsOf(steps)) report(JSON.stringify(outcome));

  expect(`${info.status}: ${info.summary}`).toMatch(/^(verified|rejected|gave_up|paused: The limit on steps)/);
  expect(info.usage.outputTokens).toBeGreaterThan(0);
  for (const { seq, outcome } of steps.filter((step) => step.outcome.verdict)) {
    const { exitCode } = await run.exec(["npm", "test"], { at: seq });
    expect(outcome.verdict.checks[0].status === "VERIFIED").toBe(exitCode === 0);
  }
  expect((await run.replay()).problems).toEqual([]);
});

test("a branch's first call is served from llama-server's cache", async () => {
  const rules = Array.from({ length: 60 }, (_, index) => `Rule ${index}: keep module ${index} small.`).join("\n");
  const { run, steps } = await play({ ...onLlama(16), files: { "AGENTS.md": rules }, limits: { steps: 1 } });
  const [first] = turnsOf(steps);
  expect(first.outcome.usage.inputTokens).toBeGreaterThanOrEqual(4000);

  const [branch] = await run.fork({ at: first.seq - 1 });
  expect((await branch.result()).summary).toMatch(/^The limit on steps/);
  const { inputTokens, cacheReadTokens } = turnsOf(await stepsOf(branch))[0].outcome.usage;
  report(`${cacheReadTokens} of ${inputTokens} prompt tokens from cache`);
  expect(cacheReadTokens / inputTokens).toBeGreaterThanOrEqual(0.98);
});
