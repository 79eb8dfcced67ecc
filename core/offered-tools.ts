import { z } from "zod";

/** What decides whether an agent is offered one of Drover's own tools. It can call no other. */
export const Offer = z.object({
  /** The tool is for a task's code, which can call any, or for a task that has `state`. */
  only: z.enum(["code", "state"]).optional(),
  /** It is offered whatever `builtinTools` says. */
  isOfGate: z.boolean().optional(),
});
export type Offer = z.infer<typeof Offer>;

export interface ToolSetting {
  builtinTools?: string[];
  state?: object;
}

export function isOffered({ name, only, isOfGate }: Offer & { name: string }, task: ToolSetting): boolean {
  if (only === "code" || (only === "state" && task.state === undefined)) return false;
  return isOfGate === true || allowsTool(task, name);
}

/** Whether `builtinTools` leaves the agent any of these. */
export function allowsTool({ builtinTools }: ToolSetting, ...names: string[]): boolean {
  return builtinTools === undefined || names.some((name) => builtinTools.includes(name));
}
