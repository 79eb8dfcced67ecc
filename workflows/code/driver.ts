import { workflowInfo } from "@temporalio/workflow";
import { z } from "zod";
import { describeIntent, ToolIntent } from "../../core/run/tool-call.ts";
import { JournalEntry, WAITING_TOOLS } from "../../core/task/program.ts";
import type { Head } from "../../core/temporal/head.ts";
import type { EffectRequest } from "../../core/temporal/protocol.ts";
import { activities, type Placement } from "../activities.ts";
import { startBranches } from "../fork.ts";
import { Execution } from "./execution.ts";

type Due = Extract<Head["next"], { type: "code" }>;

const Links = z.object({
  content: z.array(z.object({ hash: z.string(), previous: z.string().nullable(), item: JournalEntry })),
});

/**
 * Drives a task written as code. A function's stack cannot be copied, so whenever the head is somewhere else than the
 * function (a fork, a revert, continue-as-new), it is run again and answered from the journal.
 */
export class CodeDriver {
  #current: { code: string; execution: Execution } | undefined;
  readonly #runId = workflowInfo().workflowId;

  constructor(private readonly placement: Placement) {}

  /** Takes one step. `onWaiting` is called if that step only waits. */
  async step(head: Head, due: Due, onWaiting: () => void): Promise<Head> {
    const request = { runId: this.#runId, seq: head.seq };
    if (this.#current?.code !== due.code || this.#current.execution.journal !== due.journal || due.isCounterfactual) {
      const { execution, reused, strayedAt } = await restore(due);
      this.#current = { code: due.code, execution };
      if (due.isCounterfactual) return activities("go live").diverge({ ...request, reused });
      if (strayedAt !== undefined) {
        const reason = `The task's code is not deterministic: run again, it did not ask for step ${strayedAt}. It must depend only on its input and its effects.`;
        const content = { tool: "fail", args: { reason } };
        return (await this.placement.step("fail", (on) => on.effect({ content, ...request }))).head;
      }
    }
    const { execution } = this.#current;
    const intent = ToolIntent.parse(JSON.parse(await execution.intent()));
    const result = await carryOut(this.placement, intent, { request, keyId: due.keyId, onWaiting });
    const [last] = Links.parse(result).content;
    if (last?.previous !== execution.journal || last.item.seq <= head.seq) return result.head;
    execution.feed(last);
    await startBranches((last.item.starts ?? []).map((runId) => ({ runId })));
    return result.head;
  }
}

async function carryOut(
  placement: Placement,
  intent: ToolIntent,
  { request, keyId, onWaiting }: { request: EffectRequest; keyId: string | undefined; onWaiting: () => void },
) {
  if (keyId === undefined) {
    if (WAITING_TOOLS.has(intent.tool)) onWaiting();
    return placement.step(describeIntent(intent), (on) => on.effect({ content: intent, ...request }));
  }
  // A wait changes when the workflow takes a pause. Replay after an erasure has no intent, so the history must say it.
  const sealed = { content: intent, ...request, keyId };
  const result = await placement.step(intent.tool, (on) => on.effect({ ...sealed, unlessWait: true }));
  if (!result.isWait) return result;
  onWaiting();
  return placement.step(intent.tool, (on) => on.effect(sealed));
}

async function restore(due: Due): Promise<{ execution: Execution; reused: number; strayedAt?: number }> {
  const [program, journal] = await Promise.all([
    activities("load the task's code").read({ kind: "program", hash: due.code }),
    activities("load the journal").read({ kind: "journal", hash: due.journal }),
  ]);
  // Only the codec can make bytes, and only from code that the owner stored. JSON from Temporal's port cannot.
  const source = ArrayBuffer.isView(program) ? new TextDecoder().decode(program as unknown as Uint8Array) : "";
  const [start, ...answers] = Links.parse(journal).content;
  if (start === undefined) throw new Error("The journal is empty.");
  const execution = new Execution({ ...due, source }, start);
  for (const [reused, answer] of answers.entries()) {
    if ((await execution.intent()) !== answer.item.intent) return { execution, reused, strayedAt: answer.item.seq };
    execution.feed(answer);
  }
  return { execution, reused: answers.length };
}
