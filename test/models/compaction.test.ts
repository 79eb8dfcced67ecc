import { bash, giveUp, KEYS, plan, useDrover, useModelServers, WIRE_MODELS, wrapUp } from "../support/drover.ts";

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

const tokensIn = ({ blocks }) => blocks.reduce((sum, block) => sum + Math.ceil(block.length / 4), 0);
const isForNotes = ({ messages }) => messages.at(-1).text.includes("Write them now");
const kindsOf = (steps) =>
  steps.flatMap(({ kind }) => (/model|overflow|compact|pause/.test(kind) ? kind : [])).join(" ");
/** A command that prints about this many characters. */
const prints = (length) => bash(`yes 'lorem ipsum dolor sit amet' | head -c ${length}`);

/** A model that takes these turns and then says that it is done, on a server that refuses what is over `limit.tokens`. */
function behind(limit, turns, { notes = () => ({ text: "My notes." }) } = {}) {
  const left = [...turns];
  return (request) => {
    const message = limit.isTold ? `maximum context length is ${limit.tokens} tokens` : "Input is too long";
    if (tokensIn(request) > limit.tokens) return { status: 400, body: { error: { message } } };
    if (isForNotes(request)) return notes(request);
    return left.length > 0 ? { calls: [left.shift()].flat() } : { text: "Done." };
  };
}

test.concurrent("at 87,000 of 128,000 tokens, a turn with six full results compacts and goes on", async () => {
  const turns = behind({ tokens: 128_000 }, [Array(6).fill(prints(40_000))]);
  const server = await serve(turns, "chat:local");
  const { info, steps, results } = await play({ ...server.task, prompt: "Look, and say. ".repeat(22_400) });

  expect(Math.abs(tokensIn(server.requests[0]) - 87_000)).toBeLessThan(3000);
  expect([info.status, kindsOf(steps)]).toEqual(["unchanged", "model compact model"]);
  // The request for notes went on from the cached prompt, which has each result as the trace does.
  expect(server.requests[1].messages.slice(2, -1).map(({ text }) => text)).toEqual(results.map(({ text }) => text));
  expect(results.map(({ text }) => /Cut to fit.*\n.*call read_file with path "result:/.test(text))).toEqual(
    Array(6).fill(true),
  );
});

test.concurrent.each([
  ["chat:local", true],
  ["anthropic:claude-test", false],
])(
  "%s with 16,000 tokens overflows and goes on, also in a fork and a follow-up (size told: %s)",
  async (model, isTold) => {
    const burst = Array(3).fill(prints(29_000));
    const server = await serve(behind({ tokens: 16_000, isTold }, [burst, burst]), model);
    const { run, info, steps } = await play({ ...server.task, prompt: "Remember the word quince." });

    expect([info.status, server.rejections]).toEqual(["unchanged", []]);
    expect(kindsOf(steps)).toMatch(/^model overflow compact model /);
    const [overflow] = steps.filter(({ kind }) => kind === "overflow");
    expect(overflow.outcome.windowTokens === 16_000).toBe(isTold);
    expect(
      server.requests
        .at(-1)
        .messages.map(({ text }) => text)
        .join(),
    ).toMatch(/quince[^]*My notes/);
    expect((await run.replay()).problems).toEqual([]);

    const [branch] = await run.fork({ at: overflow.seq - 1, steer: "Hurry." });
    expect((await branch.result()).status).toBe("unchanged");
    expect(
      server.requests
        .at(-1)
        .messages.map(({ text }) => text)
        .join(),
    ).toMatch(/quince[^]*Hurry[^]*My notes/);
    await run.continue("Once more. ".repeat(3000));
    expect((await run.result()).status).toBe("unchanged");
  },
);

test.concurrent("a window too small for the task pauses the run, which goes on once it is larger", async () => {
  const limit = { tokens: 500, isTold: true };
  const server = await serve(behind(limit, []), "chat:local");
  const { run, info } = await play(server.task);
  expect(info).toMatchObject({ status: "paused", summary: expect.stringContaining("larger window") });
  limit.tokens = 16_000;
  await run.resume();
  expect((await run.result()).status).toBe("unchanged");
});

test.concurrent("a local server whose window the tools alone nearly fill pauses the run", async () => {
  const props = { "/props": { default_generation_settings: { n_ctx: 4096 } } };
  const server = await serve(() => ({ calls: [giveUp], inputTokens: 3500 }), "chat:local", props);
  expect((await play(server.task)).info).toMatchObject({
    status: "paused",
    summary: expect.stringMatching(/3500 of the 4096.*OLLAMA/),
  });
});

test.concurrent("a local server is asked for its window once, and never overflows", async () => {
  const props = { "/props": { default_generation_settings: { n_ctx: 9000 } } };
  const server = await serve(behind({ tokens: 9000 }, Array(5).fill(prints(29_000))), "chat:local", props);
  const { info, steps } = await play(server.task);
  expect([info.status, server.asked.filter((path) => path === "/props").length]).toEqual(["unchanged", 1]);
  expect(kindsOf(steps)).toMatch(/^(model )+compact( model| compact)+$/);
});

test.concurrent("the answer of a server that has silently cut the prompt is not acted on", async () => {
  const turns = behind({ tokens: Infinity }, [prints(12_000), prints(29_000)]);
  const server = await serve(
    (request) => (tokensIn(request) > 9000 ? { calls: [giveUp], inputTokens: 8900 } : turns(request)),
    "chat:local",
  );
  const { info, steps } = await play(server.task);
  expect([info.status, kindsOf(steps)]).toEqual(["unchanged", "model model overflow compact model"]);
});

test.concurrent.each([
  ["is asked again", 1, /^Whole notes\.$/],
  ["gets a record of its turns instead", Infinity, /^You wrote none[^]*lorem/],
])("a model whose notes are cut off %s", async (_, cuts, expected) => {
  const notes = () => (cuts-- > 0 ? { text: "Half of my no", stop: "length" } : { text: "Whole notes." });
  const server = await serve(behind({ tokens: Infinity }, [Array(2).fill(prints(29_000))], { notes }), "chat:local");
  const modelOptions = { ...server.task.modelOptions, contextTokens: 7000, maxOutputTokens: 100 };
  const { info, steps } = await play({ ...server.task, prompt: "Look, and say. ".repeat(300), modelOptions });
  expect([info.status, steps.find(({ kind }) => kind === "compact").outcome.notes]).toEqual([
    "unchanged",
    expect.stringMatching(expected),
  ]);
  expect(server.requests.find(isForNotes).body.max_tokens).toBe(700);
});
