import { setCurrentDetails, upsertSearchAttributes, workflowInfo } from "@temporalio/workflow";
import type { Head } from "../core/protocol.ts";
import { hasEnded } from "../core/status.ts";
import { quoted, SEARCH_ATTRIBUTES, type Story } from "../core/story.ts";

/** Keeps Temporal's UI up to date. Details answer a query, so only a change of status adds an event to the history. */
export class Showing {
  #story: Story | undefined;

  show(head: Head): void {
    // A probe that failed once must not leave this run's status behind.
    const isSearchable = Boolean(this.#story?.isSearchable || head.story?.isSearchable);
    const story = (this.#story = head.story ? { ...head.story, isSearchable } : this.#story);
    setCurrentDetails(detailsOf(head, story));
    if (!story?.isSearchable) return;
    const values = { task: story.task, root: story.root, status: head.status };
    const changes = (["task", "root", "status"] as const)
      .map((field) => ({ key: { name: SEARCH_ATTRIBUTES[field], type: "KEYWORD" as const }, value: values[field] }))
      .filter(({ key, value }) => workflowInfo().typedSearchAttributes.get(key) !== value);
    if (changes.length > 0) upsertSearchAttributes(changes);
  }
}

function detailsOf({ status, seq, next, hold }: Head, story: Story | undefined): string {
  const isDue = status === "running" || status === "paused";
  return [
    `**${status}** ${hasEnded(status) ? "at" : "after"} step ${seq}`,
    isDue &&
      `${status === "running" ? "Now" : "Next"}: ${next.type === "code" ? "the task's code" : quoted(next.summary)}`,
    status === "waiting" &&
      hold &&
      `Waiting for approval until ${hold.deadline.slice(0, 16).replace("T", " ")} UTC: ${quoted(hold.summary)}`,
    status === "waiting" &&
      hold &&
      `Answer with ${quoted(`drover approve ${workflowInfo().workflowId}`)}, or send the signal \`approve\` or \`deny\`.`,
    story?.plan && planOf(story.plan),
    story?.link && `[Open this run in Drover's inspector](${story.link})`,
  ]
    .filter(Boolean)
    .join("\n\n");
}

function planOf({ steps, length }: NonNullable<Story["plan"]>): string {
  const lines = steps.map(
    ({ text, isProved }, index) => `${index + 1}. ${quoted(text)}${isProved ? " (check has run)" : ""}`,
  );
  return ["**Plan**", lines.join("\n"), ...(length > steps.length ? [`and ${length - steps.length} more`] : [])].join(
    "\n\n",
  );
}
