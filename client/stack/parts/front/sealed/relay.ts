// Where Temporal cannot be guarded, all of the owner's calls come through here, the worker's included. What they leave
// in Temporal is encrypted, and labelled with its place. An execution in which a stranger has answered a task, or
// asked to stop, is terminated before the worker acts on it. Housekeeping then starts the run's workflow again from
// the store.
import type { temporal } from "@temporalio/proto";
import { LRUCache } from "lru-cache";
import type { Message, Method } from "protobufjs";
import { errorMessage } from "../../../../../core/errors.ts";
import { layout } from "../../../home.ts";
import { note } from "../../watchdog.ts";
import { Firings } from "./firings.ts";
import { isOwnersStop, screenEvent, screenUpdates, vouched } from "./history.ts";
import { Key } from "./key.ts";
import { api, is, labels, openPart, type Place, sealRequest, walk } from "./messages.ts";
import { type CallOptions, type DevServer, msOf, unlessGone } from "./server.ts";

type Event = temporal.api.history.v1.IHistoryEvent;

const NAMESPACE = "default";
const { v1: calls } = api.workflowservice;
const { WorkflowExecutionStatus: Status, HistoryEventFilterType: Filter } = api.enums.v1;

export class Relay {
  readonly #key: Key;
  readonly #firings: Firings;
  /** The executions that a worker has been given. It reads the rest of a long history by itself. */
  readonly #given = new LRUCache<string, true>({ max: 50_000 });

  constructor(
    home: string,
    private readonly server: DevServer,
  ) {
    this.#key = new Key(layout(home).temporalKey);
    this.#firings = new Firings(layout(home).firings, this.#key, server);
  }

  /** Once in a home: nothing vouches for the workflows that it has, so they start again. */
  async adopt(): Promise<void> {
    if (this.#firings.hasRecord) return;
    const query = "WorkflowType = 'run' and ExecutionStatus = 'Running'";
    let nextPageToken: Uint8Array | undefined;
    do {
      const page = await this.server.workflows.listWorkflowExecutions({ namespace: NAMESPACE, query, nextPageToken });
      for (const { execution } of page.executions) await this.#discard(NAMESPACE, execution ?? {});
      ({ nextPageToken } = page);
    } while (nextPageToken.length > 0);
    await this.#firings.adopt(NAMESPACE);
  }

  async call(method: Method, request: object, options: CallOptions = {}): Promise<Message> {
    sealRequest(this.#key, request);
    const response = await this.#firings.follow(request, () => this.server.call(method, request, options));
    const parts: object[] = [];
    walk(response, undefined, (part) => void parts.push(part));
    try {
      for (const part of parts) await this.#screen(request, part);
    } catch (cause) {
      // With the code of one of the front's own calls, a worker would give up its poll for good.
      throw new Error(`The answer could not be checked: ${errorMessage(cause)}`, { cause });
    }
    this.open(response);
    return response;
  }

  open(response: unknown): void {
    walk(response, undefined, (part) => void openPart(this.#key, part));
  }

  async #screen(request: { namespace?: string; execution?: Place | null }, part: object): Promise<void> {
    const { namespace = NAMESPACE } = request;
    if (is(part, calls.PollWorkflowTaskQueueResponse) && part.workflowExecution?.runId) {
      const place = part.workflowExecution;
      this.#given.set(part.workflowExecution.runId, true);
      screenUpdates(this.#key, place, part.messages);
      if (!(await this.#isSound(namespace, place, part.history?.events)) && !part.query) withhold(part);
    } else if (is(part, calls.PollActivityTaskQueueResponse) && part.taskToken.length > 0) {
      const place = part.workflowExecution ?? {};
      if (vouched(this.#key, labels.activity(place, part), part.input)) return;
      await this.#discard(namespace, place);
      withhold(part);
    } else if (is(part, calls.GetWorkflowExecutionHistoryResponse)) {
      const place = request.execution ?? {};
      if (this.#given.get(place.runId ?? "")) await this.#isSound(namespace, place, part.history?.events);
      else for (const event of part.history?.events ?? []) screenEvent(this.#key, place, event);
    } else if (is(part, calls.DescribeWorkflowExecutionResponse)) {
      // Housekeeping cancels a run whose workflow was terminated, and revives one whose workflow has failed.
      const info = part.workflowExecutionInfo;
      if (info?.status !== Status.WORKFLOW_EXECUTION_STATUS_TERMINATED) return;
      const { execution } = info;
      const closing = { namespace, execution, historyEventFilterType: Filter.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT };
      const last = (await this.server.workflows.getWorkflowExecutionHistory(closing)).history?.events?.at(-1);
      if (!isOwnersStop(this.#key, execution ?? {}, last ?? {})) info.status = Status.WORKFLOW_EXECUTION_STATUS_FAILED;
    }
  }

  /** If not, the execution is over by the time that this returns. */
  async #isSound(namespace: string, place: Place, events: Event[] | null | undefined): Promise<boolean> {
    let isSound = true;
    const isNew = !events?.some((event) => event.workflowTaskCompletedEventAttributes);
    for (const event of events ?? []) {
      const started = event.workflowExecutionStartedEventAttributes;
      if (!screenEvent(this.#key, place, event)) {
        const isCancel = Boolean(event.workflowExecutionCancelRequestedEventAttributes);
        isSound &&= isCancel && (await this.#firings.isReplaced(place, msOf(event.eventTime)));
      } else if (isNew && started?.workflowType?.name === "firing")
        isSound &&= await this.#firings.admits(place, started.input);
    }
    if (!isSound) await this.#discard(namespace, place);
    return isSound;
  }

  async #discard(namespace: string, { workflowId, runId }: Place): Promise<void> {
    if (!workflowId) return;
    const reason = "It holds something that did not come through Drover's front.";
    const request = { namespace, workflowExecution: { workflowId, runId }, reason };
    if (await this.server.workflows.terminateWorkflowExecution(request).catch(unlessGone))
      note(`The workflow ${JSON.stringify(workflowId)} was terminated. ${reason}`);
  }
}

/** An empty task is a poll that has found no work. */
function withhold(task: object): void {
  for (const field of Object.keys(task)) Reflect.deleteProperty(task, field);
}
