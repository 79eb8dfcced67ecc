// This file imports no schema, since every workflow loads it.
import { oneLine } from "../text.ts";

/** Temporal allows a summary 400 bytes, and a character can take four. */
const MAX_QUOTED_LENGTH = 96;

/** All of type Keyword. */
export const SEARCH_ATTRIBUTES = { task: "DroverTask", status: "DroverStatus", root: "DroverRoot" } as const;

/** What Temporal's UI shows of a run besides its head. A head carries it only when it may have changed. */
export interface RunDetails {
  task: string;
  root: string;
  /** The run's page in the inspector, with no token. */
  link?: string;
  /** Temporal knows the search attributes. Setting one that it does not know would stall the workflow. */
  isSearchable: boolean;
  /** The plan's first steps, and how many it has. */
  plan?: { steps: { text: string; isProved: boolean }[]; length: number };
}

/** A task with no name is known by its prompt, of which Temporal gets only the words that are in the run's id. */
export function taskLabel(runId: string, name: string | undefined): string {
  return oneLine(name ?? runId.replace(/^[^-]*-/, ""));
}

/** Temporal's UI renders Markdown. Inside a code span on one line, nothing is markup, not even an address. */
export function quoted(text: string): string {
  return `\`${oneLine(text, MAX_QUOTED_LENGTH).replaceAll("`", "'") || " "}\``;
}

/** Words, paths and `tool: subject`, with nothing that Markdown would make a link, emphasis or a dash of. */
const INERT = /^(?!.*(www\.|--))[a-z]([a-z0-9 ,./'-]|: |(?<=[a-z0-9])_(?=[a-z0-9]))*$/i;

/** The timeline shows a summary's source and other pages render it, so it is quoted only if it has to be. */
export function asSummary(text: string): string {
  return text.length <= MAX_QUOTED_LENGTH && INERT.test(text) ? text : quoted(text);
}
