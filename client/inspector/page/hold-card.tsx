import { useRef } from "preact/hooks";
import type { Pending } from "../../../core/run/run.ts";
import { shortId } from "../../../core/text.ts";
import { type Asking, useAction } from "./components/actions.tsx";
import { Diff } from "./components/diff.tsx";
import { clock } from "./components/format.ts";
import { Fields, Problem } from "./components/parts.tsx";
import { useKeys } from "./state/keys.ts";

const WHY: Record<Pending["reason"], string> = {
  rule: "Waits for your approval",
  irreversible: "About to act outside the sandbox, which cannot be undone",
  repeat: "May repeat a call from before a fork or a revert, which is not undone",
  diff: "Has changed files, and waits for your review",
  question: "The agent has a question",
};

/** All of what would be approved, not only its summary. */
export function HoldCard({ run, pending, ask }: { run: string; pending: Pending; ask: (asking: Asking) => void }) {
  const { perform, isBusy, error } = useAction(run);
  const button = useRef<HTMLButtonElement>(null);
  const { id: intent, seq, reason } = pending;
  const deny = () => ask({ type: "deny", intent });
  // The second half of a double click could land on the next hold.
  const approve = ({ detail }: MouseEvent) => detail <= 1 && void perform({ type: "approve", intent });
  useKeys({ a: () => button.current?.focus(), d: deny });
  if (reason === "question") {
    return (
      <section class="hold" aria-label="The agent's question">
        <div class="toolbar">
          <strong>{WHY[reason]}</strong>
          <span class="mono summary">{`drover answer ${shortId(run)} TEXT`}</span>
          <small class="push">goes on unanswered on {clock(pending.deadline)}</small>
          <button onClick={deny}>Decline</button>
        </div>
        <div class="held">
          <Fields value={pending.intent.args} isUnfolded />
        </div>
      </section>
    );
  }
  return (
    <section class="hold" aria-label="Held for approval">
      <div class="toolbar">
        <strong>{WHY[reason]}</strong>
        <span class="mono summary">{pending.summary}</span>
        <small class="push">counts as denied on {clock(pending.deadline)}</small>
        <button onClick={deny}>Deny</button>
        <button ref={button} class="primary" disabled={isBusy} onClick={approve}>
          Approve
        </button>
      </div>
      {error && <Problem text={error} />}
      <div class="held">
        {reason === "diff" ? (
          <Diff to={{ run, at: seq }} from={{ run, at: seq - 1 }} />
        ) : (
          <Fields value={pending.intent.args} isUnfolded />
        )}
      </div>
    </section>
  );
}
