import { patched, sleep, workflowInfo } from "@temporalio/workflow";
import { z } from "zod";
import { describeIntent } from "../../core/run/tool-call.ts";
import { JournalEntry } from "../../core/task/program.ts";
import type { Head } from "../../core/temporal/head.ts";
import { Calls, type Waiting } from "../../core/temporal/protocol.ts";
import { activities, type Placement } from "../activities.ts";
import { startBranches } from "../fork.ts";
import { Execution } from "./execution.ts";

type Due = Extract<Head["next"], { type: "code" }>;

/** A long journal must not hold the thread that all workflows share. */
const ANSWERS_AT_A_TIME = 200;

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

  /** Takes one step, or finds that the function must wait. `onWaiting` is called where 0.1.0 held a waiting activity. */
  async step(head: Head, due: Due, onWaiting: () => void): Promise<Head & Waiting> {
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
    const { keyId } = due;
    const ask = async () => {
      const content = Calls.parse(await execution.calls());
      const first = "waits" in content ? (content.other ?? content.waits[0]?.asked) : content;
      const summary = first && (keyId === undefined ? describeIntent(first) : first.tool);
      if (keyId === undefined && execution.beginsWithWait) onWaiting();
      return this.placement.step(summary ?? "", (on) => on.effect({ content, ...request, keyId }));
    };
    let result = await ask();
    while (result.isWait) {
      onWaiting();
      result = await ask();
    }
    if (result.waiting) return { ...result.head, waiting: result.waiting };
    const [last] = Links.parse(result).content;
    if (last?.previous !== execution.journal || last.item.seq <= head.seq) return result.head;
    execution.feed(last);
    await startBranches((last.item.starts ?? []).map((runId) => ({ runId })));
    return result.head;
  }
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
    if (!(await execution.expects(answer.item))) return { execution, reused, strayedAt: answer.item.seq };
    if (reused > 0 && reused % ANSWERS_AT_A_TIME === 0 && patched("paced-restore"))
      await sleep(1, { summary: "catch up with the journal" });
    execution.feed(answer);
  }
  return { execution, reused: answers.length };
}
