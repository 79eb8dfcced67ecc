import type { Page } from "playwright-core";
import { ensureStack } from "../client/stack/index.ts";
import type { StepContent } from "../core/run/step.ts";
import { inspectorLink } from "../store/settings/addresses.ts";
import { readSettings } from "../store/settings/settings.ts";
import { openStore, type Store } from "../store/store.ts";
import { Draft } from "../store/trace/draft.ts";
import { resolveRun } from "../store/trace/runs.ts";
import { headPosition } from "../store/trace/steps.ts";
import { type Bench, GIVE_UP } from "./bench.ts";
import { launchChromium } from "./chromium.ts";
import { atMost, type Result, sideBySide, timed } from "./measure.ts";

export async function benchInspector(bench: Bench): Promise<Result[]> {
  const settings = readSettings(bench.env);
  const store = await openStore({ ...settings, databaseUrl: (await ensureStack(settings)).databaseUrl });
  const [short, long] = [await runOfLength(bench, store, 100), await runOfLength(bench, store, 10_000)];
  await store.database.close();

  await using browser = await launchChromium();
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
  await page.goto(inspectorLink(settings.home) ?? "");
  await page.getByRole("table").waitFor();
  const { origin } = new URL(page.url());
  const steps = (run: string) => () =>
    timeOpening(page, `${origin}/runs/${run}`, [".graph .head", "[aria-current=step]", "article .section"]);
  const plots = (run: string) => () => timeOpening(page, `${origin}/runs/${run}/usage`, [".chart polyline"]);
  const ms = await sideBySide(11, {
    shortSteps: steps(short),
    longSteps: steps(long),
    shortPlots: plots(short),
    longPlots: plots(long),
  });
  return [
    atMost(2, "Opening a run of 10,000 steps in the inspector, against one of 100", [ms.longSteps, ms.shortSteps]),
    atMost(2, "Opening its plots", [ms.longPlots, ms.shortPlots]),
  ];
}

/** From a blank tab until all of these are drawn. */
async function timeOpening(page: Page, url: string, selectors: string[]): Promise<number> {
  await page.goto("about:blank");
  return timed(async () => {
    await page.goto(url, { waitUntil: "commit" });
    // A locator looks ever more seldom, which would round the time up. This looks at every frame.
    await page.evaluate(`new Promise(function look(done) {
      if (${JSON.stringify(selectors)}.every((selector) => document.querySelector(selector))) done();
      else requestAnimationFrame(() => look(done));
    })`);
  });
}

async function runOfLength(bench: Bench, store: Store, length: number): Promise<string> {
  const { id } = await (await bench.start(await bench.files(100), [GIVE_UP])).result();
  await lengthen(store, id, length);
  return id;
}

/** Commits further steps of a run that has ended straight to the store: taking them would need minutes. */
export async function lengthen(store: Store, id: string, length: number): Promise<void> {
  const run = await resolveRun(store, id);
  for (let head = await headPosition(store, run); head.step.seq < length;) {
    const draft = new Draft(store, head);
    const content = draft.seq % 2 === 0 ? turn(draft.seq) : command(draft.seq);
    const used = content.kind === "model" ? { ...content.outcome.usage, turns: 1 } : {};
    draft.emit({ type: "spent", usage: { ...used, steps: 1 } });
    head = (await draft.commit(run, content)) ?? (await headPosition(store, run));
  }
}

function turn(seq: number): StepContent {
  const model = "script:bench";
  const inputTokens = 4000 + (seq % 500) * 200;
  const usage = {
    inputTokens,
    outputTokens: 80,
    cacheReadTokens: inputTokens - 400,
    cacheWriteTokens: 400,
    cost: 0.01,
  };
  const parts = [{ type: "text" as const, text: `I will now run test ${seq + 1}.` }];
  const outcome = { message: { role: "assistant" as const, model, parts }, usage, stop: "end" };
  return { kind: "model", intent: { model, transcript: null }, outcome };
}

function command(seq: number): StepContent {
  const outcome = { text: `ok ${seq}\n`.repeat(200), isError: false, exitCode: 0 };
  return { kind: "tool", intent: { tool: "bash", args: { command: `npm test -- ${seq}` } }, outcome };
}
