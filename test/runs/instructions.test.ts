import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { bash, byTurn, giveUp, KEYS, plan, read, seqOf, useDrover, useModelServers, write } from "../support/drover.ts";
import { scratch } from "../support/shared-stack.ts";

const { play, drover } = useDrover(KEYS);
const serve = useModelServers();

const skill = (fields: string) => `---\n${fields}\n---\nSAY-body`;
const marks = (messages: { text?: string }[]) => messages.flatMap(({ text }) => text?.match(/SAY-[\w-]+/g) ?? []);

test.concurrent("the system prompt has the root's instructions, with their imports and the skills", async () => {
  const outside = scratch({ "secret.md": "SAY-outside" });
  const chain = Array.from({ length: 7 }, (_, index) => [`docs/${index}.md`, `SAY-${index} @${index + 1}.md`]);
  const workspace = scratch({
    "AGENTS.md": "SAY-agents",
    "CLAUDE.md": `@AGENTS.md @docs/rules.md \`@docs/code.md\` @link.md @${outside}/secret.md @.env @docs/0.md\n<!-- SAY-comment -->`,
    ".claude/CLAUDE.md": "SAY-dot",
    "CLAUDE.local.md": "SAY-local",
    ".claude/rules/deep/all.md": "SAY-all",
    ".claude/rules/sql.md": "---\npaths:\n  - **/*.sql\n---\nSAY-sql",
    "docs/rules.md": "SAY-rules @../CLAUDE.md",
    "docs/code.md": "SAY-code",
    ".env": "SAY-secret",
    ...Object.fromEntries(chain),
    ".agents/skills/pdf/SKILL.md": skill("name: pdf\ndescription: Use when: SAY-pdf"),
    ".claude/skills/pdf/SKILL.md": skill("name: pdf\ndescription: SAY-twice"),
    ".claude/skills/ship/SKILL.md": skill("description: SAY-ship\ndisable-model-invocation: true"),
    ".claude/skills/tidy/SKILL.md": skill("description: >\n  SAY-tidy\n  well"),
  });
  symlinkSync(join(outside, "secret.md"), join(workspace, "link.md"));
  const { run } = await play({ workspace, turns: [bash("ls db/a.sql"), giveUp] });
  const [system, ...rest] = await (await drover()).transcript(run.id);
  expect(marks([system]).join(" ").replaceAll("SAY-", "")).toBe("agents rules 0 1 2 3 4 dot local all pdf tidy");
  expect(system.text).toContain("- tidy (.claude/skills/tidy/SKILL.md): SAY-tidy well");
  expect(marks(rest)).toEqual(["SAY-sql"]);
});

const files = {
  "AGENTS.md": "SAY-root",
  "pkg/AGENTS.md": "SAY-pkg",
  "pkg/deep/CLAUDE.md": "SAY-deep",
  "pkg/a": "a",
  "other/AGENTS.md": "SAY-other",
  "node_modules/x/AGENTS.md": "SAY-foreign",
};

test.concurrent("a folder's instructions come once, and again where a fork or a revert has lost them", async () => {
  const own = [plan(), write("new/AGENTS.md", "SAY-own"), bash("ls new node_modules/x")];
  const server = await serve(byTurn([read("pkg/a"), bash("cd pkg && ls deep"), read("pkg/a"), own]));
  const { run } = await play({ ...server.task, files });
  const all = ["SAY-root", "SAY-pkg", "SAY-deep"];
  expect(server.requests.map(({ messages }) => marks(messages).length)).toEqual([1, 2, 3, 3, 3]);
  const { blocks, messages } = server.requests.at(-1);
  expect(marks(messages)).toEqual(all);
  for (const request of server.requests) expect(blocks.slice(0, request.blocks.length)).toEqual(request.blocks);

  const at = await seqOf(run, "pkg/a");
  const [branch] = await run.fork({ at });
  await branch.result();
  await run.revert(at);
  await run.resume();
  await run.result();
  for (const { id } of [branch, run]) expect(marks(await (await drover()).transcript(id))).toEqual(all);
  expect(server.rejections).toEqual([]);
});

test.concurrent("instructions outlast a compaction", async () => {
  let isCompacted = false;
  const server = await serve(({ messages, turn }) => {
    if (isCompacted) return { calls: [turn === 0 ? read("pkg/a") : giveUp] };
    isCompacted = messages.at(-1).text.includes("Write them now");
    return isCompacted ? { text: "Notes." } : { calls: [turn === 0 ? read("pkg/a") : bash("seq 10000 11999")] };
  });
  const modelOptions = { ...server.task.modelOptions, contextTokens: 16_000 };
  await play({ ...server.task, modelOptions, files });
  const after = server.requests.filter(({ messages }) => messages.some(({ text }) => text.includes("Notes.")));
  expect(after.map(({ messages }) => marks(messages))).toEqual(Array(2).fill(["SAY-root", "SAY-pkg"]));
});

test.concurrent("`system` replaces the role and not the gate, and a fork may change it", async () => {
  const server = await serve(() => ({ text: "All done." }));
  const { turns: _, ...model } = server.task;
  const task = { ...model, prompt: "Help.", builtinTools: [], checks: ["false"], limits: { attempts: 2 } };
  const { run, info } = await play({ ...task, turns: [], files, system: "You answer tickets." });
  expect(info.status).toBe("rejected");
  const { messages } = server.requests.at(-1);
  expect(messages[0].text).toMatch(/^You answer tickets\.[^]*not evidence/);
  expect(messages[0].text).not.toMatch(/SAY-|\bfiles?\b|\btests?\b/);
  expect(JSON.stringify(server.requests[0].body.tools)).not.toMatch(/\btests?\b/);

  const [branch] = await run.fork({ at: 1, task: { ...task, system: "You audit tickets." } });
  await branch.result();
  expect(server.requests.at(-1).messages[0].text).toBe(messages[0].text.replace("answer tickets", "audit tickets"));
});
