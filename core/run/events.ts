import type { Hash } from "../json.ts";
import type { AssistantMessage, Message } from "../model/message.ts";
import type { Needs } from "../sandbox/obstacles.ts";
import type { Seal } from "../shared-state.ts";
import type { LimitChanges, Usage } from "../task/limits.ts";
import type { Task } from "../task/task.ts";
import type { Decision, Hold } from "./hold.ts";
import type { Given } from "./moves.ts";
import type { Ending, RunState } from "./state.ts";

/** What steps keep in a run's state, and what has no say in which effect is due. */
type Records = Pick<
  RunState,
  | "task"
  | "window"
  | "journal"
  | "baseline"
  | "ledger"
  | "services"
  | "mcpTools"
  | "shared"
  | "confinement"
  | "outside"
  | "madeCalls"
>;

/** All that can happen to a run. One step may be several events. Whatever is large has been stored, and is a hash here. */
export type StateEvent =
  // The work.
  | { type: "setup-done"; task: Task; tree: Hash }
  | { type: "baseline-done"; task: Task }
  /** The sandbox has stopped a setup command or a check. */
  | { type: "obstructed"; reason: string; needs: Needs }
  | { type: "change-taken" }
  | { type: "turn-taken"; message: AssistantMessage; turn: Hash; tokens: number; isCutOff: boolean }
  /** The conversation does not fit the model's window, which is taken to have this size. */
  | { type: "overflowed"; tokens: number }
  /** `message` is the turn that made the call. A call of a task's code has none. */
  | { type: "call-answered"; message?: AssistantMessage }
  | { type: "calls-dropped" }
  /** `ending` takes effect if the verdict is final, or the run has no attempt left. */
  | { type: "judged"; verdict: Hash; isFinal: boolean; ending: Ending }
  | { type: "ended"; ending: Ending; verdict?: Hash }
  | { type: "held"; hold: Hold }
  | { type: "compensated" }
  | { type: "compensation-failed"; mayRetry: boolean }
  /** Sub-tasks have been stopped, so it is known what they did. */
  | { type: "undo-queued"; undo: RunState["undo"] }
  /** The revert to step `to` is over, and has not undone all that it should. */
  | { type: "revert-fell-short"; to: number; detail: string }

  // Someone steps in.
  | { type: "paused"; reason: string }
  | { type: "resumed"; limits?: LimitChanges }
  | { type: "cancelled" }
  | ({ type: "decided"; holdId: string } & Omit<Decision, "intent">)
  | { type: "rules-set"; rules: RunState["rules"] }
  | { type: "granted"; task: Hash }
  /** From a backup, after which the run may have gone on. */
  | { type: "restored"; reason: string }
  | { type: "erased" }

  // The run moves.
  | ({ type: "reverted"; step: RunState; seq: number } & Omit<Given<"revert">, "pause">)
  /** Applied to the state at the fork point. */
  | ({ type: "forked"; head: RunState; isSteered: boolean } & Omit<Given<"fork">, "seal">)
  | ({ type: "continued" } & Omit<Given<"continue">, "next" | "stepsBefore">)
  /** Applied to a new run's state. */
  | ({ type: "merged"; head: RunState; attempts?: number } & Omit<Given<"merge">, "next" | "limits">)
  | ({ type: "task-changed"; isCode: boolean; needsBaseline: boolean } & Omit<Given<"task">, "next">)
  /** A counterfactual fork has found where its code strays, and been taken there from `head`. */
  | { type: "went-live"; head: RunState }

  // Bookkeeping.
  | { type: "appended"; transcript: Hash; message: Message }
  | { type: "transcript-replaced"; transcript: Hash | null; isCompacted: boolean }
  | { type: "notified"; text: string }
  | { type: "notices-read" }
  | { type: "spent"; usage: Partial<Usage> }
  | { type: "sealed"; seal: Seal | undefined }
  | { type: "children-started"; ids: string[] }
  | { type: "child-settled"; id: string; usage: Usage }
  | { type: "adopted"; parent: RunState }
  | { type: "recorded"; records: Partial<Records> };
