import { useState } from "preact/hooks";
import { errorMessage } from "../../../../core/errors.ts";
import type { Action, ActionResult } from "../../api.ts";
import { refresh } from "../state/live.ts";
import { go, hrefOf } from "../state/route.ts";
import { readJson, request } from "../state/session.ts";
import { Dialog, Problem } from "./parts.tsx";

/** An action that waits for words or a confirmation. */
export type Asking =
  { type: "steer" | "cancel" } | { type: "deny"; intent: string } | { type: "fork" | "revert"; seq: number };

export function useAction(run: string) {
  const [state, setState] = useState<{ isBusy: boolean; error?: string }>({ isBusy: false });
  /** Undefined if it failed. */
  const perform = async (action: Action): Promise<ActionResult | undefined> => {
    setState({ isBusy: true });
    try {
      const response = await request(`/runs/${run}/actions`, { method: "POST", body: JSON.stringify(action) });
      setState({ isBusy: false });
      return await readJson<ActionResult>(response);
    } catch (error) {
      setState({ isBusy: false, error: errorMessage(error) });
      return undefined;
    } finally {
      refresh();
    }
  };
  return { ...state, perform };
}

interface Form {
  title: string;
  explanation: string;
  verb: string;
  /** The label of its text field, if it has one. */
  prompt?: string;
  action(given: { text: string | undefined; count: number; interrupt: boolean }): Action;
}

function formOf(asking: Asking): Form {
  switch (asking.type) {
    case "steer":
      return {
        title: "Steer the agent",
        explanation: "It reads this before its next turn.",
        verb: "Send",
        prompt: "Message",
        action: ({ text = "", interrupt }) => ({ type: "steer", text, interrupt }),
      };
    case "deny":
      return {
        title: "Deny",
        explanation: "The held intent never runs, or the held step's changes are dropped.",
        verb: "Deny",
        prompt: "Reason, which the agent is told (optional)",
        action: ({ text }) => ({ type: "deny", intent: asking.intent, reason: text }),
      };
    case "fork":
      return {
        title: `Fork after step ${asking.seq}`,
        explanation: "A new branch goes on from this step's files and conversation. This run stays as it is.",
        verb: "Fork",
        prompt: "Message for the branch (optional)",
        action: ({ text, count }) => ({ type: "fork", at: asking.seq, steer: text, count }),
      };
    case "revert":
      return {
        title: `Revert to step ${asking.seq}`,
        explanation:
          "The files and the conversation go back, and later effects that have an undo are undone. No step is erased. " +
          "A run that had ended is then paused.",
        verb: "Revert",
        action: () => ({ type: "revert", to: asking.seq }),
      };
    case "cancel":
      return {
        title: "Cancel this run",
        explanation: "The running effect is stopped and the run ends. Its steps and files stay.",
        verb: "Cancel the run",
        action: () => ({ type: "cancel" }),
      };
  }
}

export function ActionDialog({ run, asking, onClose }: { run: string; asking: Asking; onClose: () => void }) {
  const { perform, isBusy, error } = useAction(run);
  const form = formOf(asking);
  const submit = async (event: Event & { currentTarget: HTMLFormElement }) => {
    event.preventDefault();
    if (isBusy) return;
    const given = new FormData(event.currentTarget);
    const text = (given.get("text") as string | null)?.trim() || undefined;
    const action = form.action({ text, count: Number(given.get("count")), interrupt: given.has("interrupt") });
    const result = await perform(action);
    if (result === undefined) return;
    onClose();
    if ("seq" in asking) go(hrefOf(result));
  };
  return (
    <Dialog title={form.title} onClose={onClose}>
      <form onSubmit={(event) => void submit(event)}>
        <p class="muted">{form.explanation}</p>
        {form.prompt && (
          <label>
            {form.prompt}
            <textarea
              name="text"
              rows={4}
              required={asking.type === "steer"}
              onKeyDown={({ key, ctrlKey, metaKey, currentTarget }) =>
                key === "Enter" && (ctrlKey || metaKey) && currentTarget.form?.requestSubmit()
              }
            />
          </label>
        )}
        {asking.type === "steer" && (
          <label class="inline">
            <input type="checkbox" name="interrupt" />
            Stop the running command, and drop its changes
          </label>
        )}
        {asking.type === "fork" && (
          <label class="inline">
            Branches
            <input type="number" min={1} required defaultValue="1" name="count" />
          </label>
        )}
        {error && <Problem text={error} />}
        <div class="buttons">
          <button type="button" onClick={onClose}>
            Close
          </button>
          <button class="primary" disabled={isBusy}>
            {form.verb}
          </button>
        </div>
      </form>
    </Dialog>
  );
}
