import { compacted, STATE_HEADING } from "../../core/run/compaction.ts";
import { bash, KEYS, plan, useDrover, useModelServers, WIRE_MODELS, wrapUp } from "../support/drover.ts";

const { play } = useDrover(KEYS);
const serve = useModelServers();

test.concurrent.each(WIRE_MODELS)("%s: a long conversation is compacted before it fills the window", async (model) => {
  const contextTokens = 20_000;
  let outputs = 0;
  const server = await serve(({ messages }) => {
    const last = messages.at(-1).text;
    if (last.includes("Write them now")) return { text: `I have read ${outputs} outputs.` };
    if (!messages.some(({ text }) => /plan is committed|Your committed plan/.test(text))) return { calls: [plan()] };
    return { reasoning: "Hm.", calls: ++outputs <= 12 ? [bash("seq 10000 11999")] : wrapUp };
  }, model);
  const { info, steps, run } = await play({
    ...server.task,
    prompt: "Remember the word quince.",
    modelOptions: { ...server.task.modelOptions, contextTokens },
  });

  expect([info.status, server.rejections]).toEqual(["self_checked", []]);
  const compactions = steps.filter(({ kind }) => kind === "compact");
  expect(compactions.length).toBeGreaterThan(1);
  expect(Math.max(...steps.map(({ outcome }) => outcome.usage?.inputTokens ?? 0))).toBeLessThan(contextTokens);
  const prompt = server.requests
    .at(-1)
    .messages.map(({ text }) => text)
    .join("\n");
  expect(prompt).toMatch(/quince[^]*I have read \d+ outputs[^]*step-1/);
  expect(prompt.match(/I have read/g)).toHaveLength(1);
  expect((await run.replay()).problems).toEqual([]);
});

test("a follow-up is kept whole however much came after it, and news of shared state crowds out nothing", () => {
  const prompt = `Now mend the parser. ${"Mind this. ".repeat(1000)}`;
  const remarks = Array.from({ length: 12 }, (_, index) => `Remark ${index}.`);
  const texts = ["The first task.", `A follow-up: ${prompt}`, ...remarks, ...Array(20).fill(`${STATE_HEADING}\nn: 1`)];
  const old = [{ role: "system", text: "Rules." }, ...texts.map((text) => ({ role: "user", text }))];
  const kept = compacted(old, { prompt, notes: "Notes.", ledger: { plan: null }, services: [] });
  expect(kept.slice(0, -1).map(({ text }) => text)).toEqual(["Rules.", texts[0], texts[1], ...remarks.slice(2)]);
});
