import { instructionsForgotten } from "../../activities/effects/instructions.ts";
import { conversationProblem } from "../../core/run/conversation.ts";
import { compacted } from "../../core/run/compaction.ts";
import { pathsNamed } from "../../core/run/paths-named.ts";
import { importsIn, instructionTexts, withoutComments } from "../../core/task/instructions.ts";
import { systemPrompt } from "../../core/task/prompt.ts";
import { Conversations } from "../../workflows/code/conversations.ts";

test.each([
  ["See @docs/rules.md, and (@a.md). **@b.md** @c.md#part", ["docs/rules.md", "a.md", "b.md", "c.md"]],
  ["@my\\ notes.md but not me@example.com", ["my notes.md"]],
  ["`@a.md` and `` x ` @b.md `` but @c.md", ["c.md"]],
  ["A lone ` tick.\n\n@a.md and `", ["a.md"]],
  ["````md\n```\n@a.md\n```\n````\n@b.md\n~~~\n@c.md", ["b.md"]],
  ["<!-- @a.md -->\n@b.md", ["b.md"]],
])("the imports of %j", (text, imports) => expect(importsIn(text)).toEqual(imports));

test("a comment stays only in code or within a line", () => {
  const kept = "```\n<!-- b -->\n```\nUse `<!-- c -->`.";
  expect(withoutComments(`<!-- a\na -->\n${kept}`)).toBe(kept);
});

const turn = (...calls: object[]) => ({
  role: "assistant",
  parts: calls.map((args, index) => ({
    type: "tool_call",
    id: `c${index}`,
    name: "t",
    arguments: JSON.stringify(args),
  })),
});

test.each([
  [{ path: "../lib/a.js" }, "lib/a.js"],
  [{ path: "/repo/lib/a.js" }, "lib/a.js"],
  [{ command: "cd a && cd b; cat c/d.js|wc" }, "app/a/b/c/d.js"],
  [{ command: "(cd a && make); ls b" }, "app/b"],
  [{ command: "npm test --prefix=../pkg" }, "pkg"],
  [{ command: `cat "my pkg/a.js"` }, "app/my pkg/a.js"],
  [{ command: "cat my\\ pkg/a.js" }, "app/my pkg/a.js"],
  [{ command: "sh -c 'cd pkg && pytest t/a.py::b'" }, "app/pkg/t/a.py"],
])("%j reaches %s", (args, path) => expect(pathsNamed([turn(args)], { root: "/repo", folder: "app" })).toContain(path));

test("a path outside the workspace reaches nothing", () => {
  const calls = ["../pkg/a", "/repository/pkg", "/pkg"].map((path) => ({ path }));
  expect(pathsNamed([turn(...calls)], { root: "/repo" })).toEqual([]);
});

const file = (source: string, length: number) => ({ kind: "instructions", source, text: "x".repeat(length) });

test("instructions keep to their room, and one that has none is still named", () => {
  const texts = instructionTexts([file("a", 3000), file("b", 3000), file("c", 3000)], 5000);
  expect(texts.join("").length).toBeLessThan(5400);
  expect(texts[2]).toMatch(/\(c\)\nThere is no room/);
});

test("a compaction keeps the latest instructions whole, and they crowd out nothing of the owner's", () => {
  const given = instructionTexts(
    Array.from({ length: 20 }, (_, index) => file(`p${index}`, 900)),
    Infinity,
  );
  const old = ["Task.", "A remark.", ...given].map((text) => ({ role: "user", text }));
  const records = { prompt: "Task.", notes: "Notes.", ledger: { plan: null }, services: [], window: 10_000 };
  const kept = compacted([{ role: "system", text: "", tools: [] }, ...old], records).map(({ text }) => text);
  expect(kept.slice(1, -1)).toEqual(["Task.", "A remark.", ...given.slice(-3)]);
});

test("an outside agent gets its instructions again only once its own prompt has shrunk", () => {
  const given = instructionTexts([file("pkg/AGENTS.md", 5)], Infinity);
  const messages = ["Task.", ...given, ...given].map((text) => ({ role: "user", text }));
  const context = { position: { state: { contextTokens: 150_000 } } };
  const again = [0, 20_000, 151_000].map((tokens) => instructionsForgotten(context, messages, tokens));
  expect(again).toEqual([[], given, []]);
});

const project = { names: ["src/"], instructions: [file("AGENTS.md", 5)], excluded: [], notes: ["pip is offline."] };

test.each([
  [{}, /^You are a software engineer[^]*Nobody will answer[^]*add a test[^]*AGENTS/, /ask_owner/],
  [{ askOwner: true }, /ask_owner/, /Nobody will answer/],
  [{ system: "You write docs." }, /^You write docs\.[^]*add a test/, /software engineer/],
  [{ builtinTools: ["edit_file"] }, /add a test/, /http|\/tmp|pip|Commands/],
  [{ builtinTools: ["read_file"] }, /src\/[^]*AGENTS/, /engineer|test|command|http/i],
  [{ system: "You help.", builtinTools: [] }, /^You help\./, /file|test|command|project|sandbox|http|code/i],
])("the system prompt of %j", (task, present, absent) => {
  const prompt = systemPrompt(task, project);
  expect(prompt).toMatch(present);
  expect(prompt).not.toMatch(absent);
  expect(prompt).toMatch(/What you say is not evidence[^]*commit_plan[^]*finish[^]*give_up/);
});

const system = { role: "system" };
const user = { role: "user" };
const result = (callId: string) => ({ role: "tool", callId });

test.each([
  [[system], /first message/],
  [[system, system, user], /as `system`/],
  [[system, user, turn()], /model's own/],
  [[system, user, turn({}, {}), result("c0"), user], /"c1" has no result/],
  [[system, user, turn({}), result("c0"), result("c0")], /answers no open call/],
])("a conversation that a provider would refuse: %#", (messages, problem) =>
  expect(conversationProblem(messages)).toMatch(problem),
);

test.each([1, 2, 3, 4, 5])(
  "seed %i: however conversations are edited, each message is spelled out once",
  async (seed) => {
    const random = (below: number) => (seed = (seed * 48271) % 2147483647) % below;
    const steps = [];
    let spelled = 0;
    const conversations = new Conversations(({ messages: pieces }) => {
      const seq = steps.length;
      const reply = { role: "assistant", text: `Reply ${seq % 7}.`, calls: [] };
      spelled += pieces.filter(({ role }) => role !== "earlier").length;
      const whole = pieces.flatMap((it) => (it.role === "earlier" ? steps[it.seq].slice(it.from, it.to) : { ...it }));
      steps.push([...whole, reply]);
      return Promise.resolve({ ...reply, seq });
    });
    const lists = [[], []];
    let written = 1;
    for (let index = 0; index < 100; index++) {
      const messages = lists[random(2)];
      if (random(5) === 0) messages.splice(random(messages.length + 1), 2);
      if (random(5) === 0 && messages.length > 0) messages[random(messages.length)].text = `Edit ${written++}.`;
      messages.push({ role: "user", text: random(2) ? "Go on." : `Message ${written}.` });
      written++;
      messages.push(await conversations.turn({ messages }));
      expect(steps.at(-1).slice(1)).toEqual(messages);
    }
    expect(spelled).toBeLessThanOrEqual(written);
  },
);
