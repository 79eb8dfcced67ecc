import { z } from "zod";

/** What decides whether an agent is offered one of Drover's own tools. It can call no other. */
export const Offer = z.object({
  /** The tool is for a task's code, which can call any, for a task that has `state`, or for one whose owner takes questions. */
  only: z.enum(["code", "state", "owner"]).optional(),
  /** It is offered whatever `builtinTools` says. */
  isOfGate: z.boolean().optional(),
});
export type Offer = z.infer<typeof Offer>;

export interface ToolSetting {
  builtinTools?: string[];
  state?: object;
  askOwner?: boolean | "attached";
}

export function isOffered({ name, only, isOfGate }: Offer & { name: string }, task: ToolSetting): boolean {
  if (only === "code" || (only === "state" && task.state === undefined)) return false;
  if (only === "owner") return questionsOf(task) !== false;
  return isOfGate === true || allowsTool(task, name);
}

export const ASK_OWNER = "ask_owner";

/** When the owner takes questions: always, never, or while a terminal is attached. */
export function questionsOf({ askOwner, builtinTools = [] }: ToolSetting): boolean | "attached" {
  return askOwner ?? builtinTools.includes(ASK_OWNER);
}

/** Whether `builtinTools` leaves the agent any of these. */
export function allowsTool({ builtinTools }: ToolSetting, ...names: string[]): boolean {
  return builtinTools === undefined || names.some((name) => builtinTools.includes(name));
}

/** For a run that starts at a terminal. A task that says anything of questions or of its tools has the last word. */
export function withAttachedOwner<Task extends ToolSetting>(task: Task): Task {
  return task.askOwner === undefined && task.builtinTools === undefined ? { ...task, askOwner: "attached" } : task;
}
