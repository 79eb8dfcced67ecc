import { type FileHandle, open } from "node:fs/promises";
import { errorMessage, UsageError } from "../../core/errors.ts";
import type { Drover } from "../sdk/drover.ts";

interface Rollouts {
  run: string;
  at: number;
  winner: string | null;
  rollouts: { id: string; status: string; passed: boolean; reward: number | null }[];
}

/** Opened before any token is spent, so that a wrong path is found at once. What it holds stays until the end. */
export function openRolloutFile(path: string): Promise<FileHandle> {
  return open(path, "a").catch((cause: unknown) => {
    throw new UsageError(`--export cannot write ${path}: ${errorMessage(cause)}`, { cause });
  });
}

/** One line for the conversation that the branches share, then one for each with the messages that it added. */
export async function writeRollouts(
  drover: Drover,
  file: FileHandle,
  { run, at, winner, rollouts }: Rollouts,
): Promise<void> {
  const write = (node: object) => file.appendFile(`${JSON.stringify(node)}\n`);
  const shared = await drover.transcript(run, { at });
  const trunk = `${run}@${at}`;
  if ((await file.stat()).isFile()) await file.truncate();
  await write({ id: trunk, parent: null, messages: shared });
  for (const rollout of rollouts) {
    const branch = await drover.get(rollout.id);
    const { model, usage } = await branch.info();
    // A compaction puts a new conversation in place of the old one.
    const conversations = [];
    for await (const { kind, seq } of branch.steps({ from: at + 1, until: "now" }))
      if (kind === "compact") conversations.push(await drover.transcript(branch.id, { at: seq - 1 }));
    const [first, ...compacted] = [...conversations, await drover.transcript(branch.id)];
    const messages = first.slice(shared.length);
    await write({ ...rollout, parent: trunk, chosen: rollout.id === winner, model, usage, messages, compacted });
  }
}
