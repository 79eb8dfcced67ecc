import type { Draft } from "./draft.ts";

/** What the user should know of a fork or revert that lands on this draft's state: what does not travel with it. */
export async function travelNotes(draft: Draft): Promise<string[]> {
  const services = [...((await draft.task()).services ?? []), ...draft.state.services].map(({ name }) => name);
  if (services.length === 0) return [];
  return [`Services start again on that step's files. Their memory is not carried over: ${services.join(", ")}.`];
}
