import { useLayoutEffect } from "preact/hooks";

export const SHORTCUTS: [keys: string, meaning: string][] = [
  ["j k", "Next or previous step or run"],
  ["g G", "First step, or follow the last"],
  ["[ ]", "Previous or next branch"],
  ["1 2 3 4 5", "Steps, Compare, Plan, State, Usage"],
  ["f", "Fork from this step"],
  ["r", "Revert to this step"],
  ["c", "Compare from this step"],
  ["a d", "Go to Approve, or deny"],
  ["s", "Steer"],
  ["p", "Pause or resume"],
  ["u", "All runs"],
  ["/", "Filter the runs"],
  ["t", "Light or dark"],
  ["?", "This list"],
];

/** Keys count only while nothing is being typed and no dialog is open. */
export function useKeys(handlers: Record<string, (() => void) | false | undefined>): void {
  useLayoutEffect(() => {
    const listener = (event: KeyboardEvent) => {
      const isTaken = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
      const handler = handlers[event.key];
      if (!handler || isTaken || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      handler();
    };
    addEventListener("keydown", listener);
    return () => removeEventListener("keydown", listener);
  });
}
