import { RefusedError } from "../../core/errors.ts";
import { layout } from "./home.ts";
import { lockHolder } from "./lock.ts";
import type { ProcessId } from "./processes.ts";

/** The process that runs a home's stack. One that cannot be seen is refused: its servers would pass for dead. */
export function ownerOf(home: string): ProcessId | undefined {
  const holder = lockHolder(layout(home).lock);
  if (holder === "unseen") throw runningUnseen(`The stack in ${home}`);
  return holder;
}

export function runningUnseen(subject: string): RefusedError {
  return new RefusedError(
    `${subject} is running in another container, or outside this one. ` +
      "Use Drover there, or set DROVER_HOME to another directory.",
  );
}
