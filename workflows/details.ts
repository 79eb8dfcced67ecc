import { setCurrentDetails, upsertSearchAttributes, workflowInfo } from "@temporalio/workflow";
import { hasEnded } from "../core/run/status.ts";
import { quoted, type RunDetails, SEARCH_ATTRIBUTES } from "../core/temporal/details.ts";
import type { Head } from "../core/temporal/head.ts";

/** Keeps Temporal's UI up to date. Details answer a query, so only a change of status adds an event to the history. */
export class DetailsWriter {
  #story: RunDetails | undefined;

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

function detailsOf(head: Head, story: RunDetails | undefined): string {
  const paragraphs = [
    ...stateOf(head),
    ...(story?.plan ? planOf(story.plan) : []),
    ...(story?.link ? [`[Open this run in Drover's inspector](${story.link})`] : []),
  ];
  return paragraphs.join("\n\n");
}

function stateOf({ status, seq, next, hold }: Head): string[] {
  if (hasEnded(status)) return [`**Ended ${status}** at step ${seq}`];
  if (status === "waiting" && hold) {
    const { workflowId } = workflowInfo();
    const deadline = `${hold.deadline.slice(0, 16).replace("T", " ")} UTC`;
    if (hold.isQuestion) {
      return [
        `**Waiting for an answer** after step ${seq}: ${quoted(hold.summary)}`,
        `Run ${quoted(`drover answer ${workflowId} TEXT`)}, or send the signal \`answer\` with the text. ` +
          `With no answer the agent goes on at ${deadline}.`,
      ];
    }
    return [
      `**Waiting for approval** after step ${seq}: ${quoted(hold.summary)}`,
      `Run ${quoted(`drover approve ${workflowId}`)}, or send the signal \`approve\` or \`deny\`. ` +
        `With no answer it is denied at ${deadline}.`,
    ];
  }
  const effect = next.type === "code" ? "the task's code" : quoted(next.summary);
  return [
    status === "running" ? `**Running** step ${seq + 1}: ${effect}` : `**Paused** after step ${seq}. Next: ${effect}`,
  ];
}

function planOf({ steps, length }: NonNullable<RunDetails["plan"]>): string[] {
  const items = steps.map(({ text, isProved }, index) => {
    return `${index + 1}. ${quoted(text)}${isProved ? " (its check has run)" : ""}`;
  });
  return ["**Plan**", items.join("\n"), ...(length > steps.length ? [`and ${length - steps.length} more`] : [])];
}
