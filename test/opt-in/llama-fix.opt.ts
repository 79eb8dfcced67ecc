import { jest } from "@jest/globals";
import { useDrover } from "../support/drover.ts";
import { startLlama } from "./llama.ts";

const WINDOW_TOKENS = Number(process.env.DROVER_TEST_LLAMA_WINDOW ?? 4096);

jest.setTimeout(3_600_000);
const { start } = useDrover();
let llama;
beforeAll(async () => (llama = await startLlama("SmolLM2-1.7B-Instruct", WINDOW_TOKENS)));
afterAll(() => llama.stop());

const report = (text) => process.stderr.write(`${text}\n`);
const TEST = `const assert = require("node:assert");
const { test } = require("node:test");
const { add } = require("./add.js");
test("add", () => assert.equal(add(2, 3), 5));
`;

test("a real model works on a one-line fix in a window that it outgrows, and the verdict is true", async () => {
  const { run } = await start({
    model: llama.model,
    // No contextTokens: the server is asked.
    modelOptions: { baseUrl: llama.baseUrl, temperature: 0, seed: 1, maxOutputTokens: 250 },
    turns: [],
    files: { "add.js": "exports.add = (a, b) => a - b;\n", "add.test.js": TEST },
    prompt: "In add.js, replace `a - b` with `a + b`.",
    checks: ["node --test"],
    limits: { steps: 24, attempts: 5, duration: "55m" },
  });
  const steps = [];
  for await (const step of run.steps()) {
    steps.push(step);
    const { message, usage, notes, text } = step.outcome;
    report(
      `${step.seq} ${step.kind} ${JSON.stringify({ usage, said: message?.parts ?? notes ?? text ?? step.intent })}`,
    );
  }
  const info = await run.result();
  report(`${info.status}: ${info.summary}`);

  expect(`${info.status}: ${info.summary}`).toMatch(/^(verified|rejected|gave_up|paused: The limit on steps)/);
  for (const { seq, outcome } of steps.filter((step) => step.outcome.verdict)) {
    const { exitCode } = await run.exec(["node", "--test"], { at: seq });
    expect(outcome.verdict.checks[0].status === "VERIFIED").toBe(exitCode === 0);
  }
  expect((await run.replay()).problems).toEqual([]);
  // If this alone fails, the run was short. Set a smaller DROVER_TEST_LLAMA_WINDOW.
  expect(steps.map(({ kind }) => kind)).toContain("compact");
});
