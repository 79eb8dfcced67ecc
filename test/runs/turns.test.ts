import { randomUUID } from "node:crypto";
import { loadTask } from "../../client/index.ts";
import {
  bash,
  byTurn,
  edit,
  giveUp,
  held,
  KEYS,
  plan,
  PNG,
  read,
  script,
  shell,
  stepsOf,
  useDrover,
  useModelServers,
} from "../support/drover.ts";
import { scratch } from "../support/shared-stack.ts";
import { taskFile } from "../support/task-file.ts";
import { useTemporal } from "../support/temporal.ts";

const SECRET = "secret-of-the-shop";
const { drover, play, start } = useDrover({ ...KEYS, SHOP_TOKEN: SECRET });
const serve = useModelServers();
const temporal = useTemporal();
const call = (tool, args) => ({ tool, args });

test.concurrent("a call with slips is held, run and recorded as it was meant", async () => {
  const { run } = await start({
    approve: ["bash"],
    output: { type: "object", properties: { count: { type: "integer" } } },
    turns: [
      [
        call("commit_plan", { steps: JSON.stringify(plan().args.steps), changesBehaviour: null }),
        call("bash", { command: "touch done", timeoutSeconds: "20", description: "Makes it." }),
        call("finish", { summary: "Done.", output: '{"count":"2"}', stillFailing: null }),
      ],
    ],
  });
  const meant = bash("touch done", 20);
  expect((await held(run)).intent).toEqual(meant);
  await run.approve();
  expect(await run.result()).toMatchObject({ status: "self_checked", output: { count: 2 } });
  expect((await stepsOf(run)).findLast(({ kind }) => kind === "tool").intent).toEqual(meant);
});

test("with builtinTools, the rest cannot be called, and a custom tool's slips are mended", async () => {
  const model = script([
    [call("sum", { terms: '["1", 2]' }), bash("ls"), plan("touch done"), call("long", {}), giveUp],
  ]);
  const file = taskFile(`export default defineTask({ prompt: "Add.", model: "${model}", builtinTools: [], tools: [
    tool("sum", "reversible", ({ terms }) => terms[0] + terms[1], { input: z.object({ terms: z.array(z.int()) }) }),
    tool("long", "reversible", () => "x".repeat(40000))] });`);
  const task = await loadTask(file);
  const run = await (await drover()).start(task, { workspace: scratch() });
  await run.result();
  expect((await stepsOf(run)).flatMap(({ kind, outcome }) => (kind === "tool" ? outcome.text : []))).toEqual([
    "3",
    'There is no tool "bash". The tools are sum, long, commit_plan, prove, finish, give_up.',
    expect.stringContaining("you have no bash"),
    expect.stringMatching(/ask for less at a time\.]$/),
    expect.any(String),
  ]);
  const misspelt = (await drover()).start({ ...task, builtinTools: ["bsh"] }, { workspace: scratch() });
  await expect(misspelt).rejects.toThrow('Did you mean "bash"?');
});

test.concurrent("a model reads what was cut from a result as the note says, in a fork too", async () => {
  const note = /path \\"(result:\w+)\\" and offset (\d+)/;
  const model = await serve(({ turn, raw }) => {
    const [, path, offset] = note.exec(raw) ?? [];
    const turns = [
      [bash("seq 9000; echo $SHOP_TOKEN; seq 9000")],
      [read(path, { offset, limit: 1 }), read(path, { offset: 9002, limit: 1 }), read("result:00000000")],
    ];
    return { calls: turns[turn] ?? [giveUp] };
  });
  const { run, steps, results } = await play({ ...model.task, grants: { env: ["SHOP_TOKEN"] } });
  const [, lastShown] = /(\d+)\n\d*\n\[\d+ characters left out/.exec(results[0].text);
  expect(results[1].text).toMatch(new RegExp(`^${Number(lastShown) + 1}\n`));
  expect(results[2].text).toMatch(/^\[\$SHOP_TOKEN]\n/);
  expect(results[3]).toMatchObject({ isError: true, text: expect.stringContaining("not in this conversation") });

  const [fork] = await run.fork({ at: steps.find(({ kind }) => kind === "tool").seq });
  await fork.result();
  expect((await stepsOf(fork)).filter(({ kind }) => kind === "tool")[1].outcome.text).toBe(results[1].text);
});

test.concurrent("read_file shows the model an image, unless it is too large", async () => {
  const model = await serve(byTurn([[read("dot.png"), read("huge.png"), read("tagged.png")], giveUp]));
  const files = {
    "dot.png": PNG,
    "huge.png": Buffer.concat([PNG, Buffer.alloc(4_000_000)]),
    "tagged.png": Buffer.concat([PNG, Buffer.from(SECRET)]),
  };
  const { results } = await play({ ...model.task, files, grants: { env: ["SHOP_TOKEN"] } });
  expect(results[1].text).toMatch(/not shown: it is larger than 3.6 MB/);
  const shown = [...model.requests[1].raw.matchAll(/"data":"(iVBOR[^"]+)"/g)].map(([, data]) => atob(data));
  expect(shown).toEqual([PNG.toString("latin1"), `${PNG.toString("latin1")}[$SHOP_TOKEN]`]);
});

test("a sensitive value in a list that was sent as text seals its turn, and what follows", async () => {
  const scope = randomUUID();
  await (
    await (await drover()).state(scope)
  ).define({ fields: { card: { schema: { type: "string" }, write: ["worker"], sensitive: true } } });
  const changes = JSON.stringify([{ key: "card", op: "set", value: "4242-4242" }]);
  const { run, steps, results } = await play({
    role: "worker",
    state: { scope },
    files: { "dot.png": PNG },
    turns: [plan(), [call("state_update", { changes }), read("dot.png"), bash("seq 20000"), giveUp]],
  });
  expect(results[1].isError).toBe(false);
  expect(JSON.stringify(steps)).not.toContain("4242-4242");
  const { blobs } = temporal.store();
  const [image, long] = (await (await drover()).transcript(run.id)).slice(-3);
  for (const [hash, plain] of [
    [image.images[0].hash, "iVBOR"],
    [long.uncut, "19999"],
  ])
    expect(String(await blobs.read(hash))).not.toContain(plain);
});

test.concurrent("a discarded change is named unless it is a cache, and edits say where they are", async () => {
  const { run, results } = await play({
    files: { ".gitignore": "out\n", "a.py": "x = 1\nif x:\n\tprint(x)\n" },
    turns: [
      [
        bash("mkdir __pycache__; touch __pycache__/a.pyc"),
        bash("mkdir __pycache__ out; touch __pycache__/a.pyc b.py out/c; rm a.py"),
        plan(),
        edit("a.py", "if x:\n    print(x)", "pass"),
        call("edit_file", { path: "a.py", old: "x", new: "y", all: true }),
        giveUp,
      ],
    ],
  });
  expect(results[0].text).toBe("Exit code 0.");
  expect(results[1].text).toMatch(/thrown away.*: a\.py, b\.py, out\/\.]$/);
  expect(results[3].text).toMatch(/nearest text starts at line 2:\nif x:\n\tprint\(x\)$/);
  expect(results[4].text).toBe("Edited a.py at lines 1, 2, 3.");
  expect(await shell(run, "cat a.py")).toBe("y = 1\nif y:\n\tprint(y)\n");
});

test.concurrent("prove shows the model a screenshot, and the way to a long output", async () => {
  const page = "require('http').createServer((_, response) => response.end('Hello')).listen(8080)";
  const { results } = await play({
    services: [{ name: "web", command: `node -e "${page}"`, port: 8080 }],
    turns: [
      [
        plan({ type: "screenshot", url: "http://localhost:8080/", text: "Hello" }, "seq 3000; false"),
        { tool: "prove" },
        giveUp,
      ],
    ],
  });
  expect(results[1]).toMatchObject({
    text: expect.stringMatching(/call read_file with path/),
    images: [{ mediaType: "image/png" }],
  });
});
