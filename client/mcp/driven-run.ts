import type { Hash } from "../../core/json.ts";
import { NO_CLIENT, recap, RECAP_LEGEND } from "../../core/model/agent.ts";
import { imagesIn, Message, type ToolCall, toolCalls, type ToolDefinition } from "../../core/model/message.ts";
import { due, statusOf } from "../../core/run/machine.ts";
import { privacyOf } from "../../core/run/privacy.ts";
import { describeIntent, intentOf } from "../../core/run/tool-call.ts";
import { OFFER_SIGNAL } from "../../core/temporal/names.ts";
import type { Link } from "../../core/temporal/protocol.ts";
import { announceClient } from "../../store/clients.ts";
import { type ImageBlock, imageBlocks } from "../../store/image-blocks.ts";
import type { Store } from "../../store/store.ts";
import { dropOffer, newCallId, offerCall } from "../../store/trace/intents.ts";
import type { Run } from "../../store/trace/runs.ts";
import { headPosition, type Position, readLinks, readTranscript, stepRecords } from "../../store/trace/steps.ts";
import { queueOf } from "../../store/workers.ts";
import type { ClientContext } from "../context.ts";
import { intervene } from "../runs/intervene.ts";
import { RunHandle } from "../sdk/run-handle.ts";

export interface CallControls {
  /** The client has stopped waiting. A call that has begun goes on, and the next one gets its result. */
  signal: AbortSignal;
  /** Told about once a second what the call is waiting for. */
  onWaiting: (activity: string) => void;
}

export interface CallResult {
  texts: string[];
  images?: ImageBlock[];
  isError: boolean;
}

/** Clients cut a tool's result short at about 25,000 tokens. */
const MAX_NEWS_LENGTH = 50_000;
const DETACH_MS = 10_000;

/** A run whose turns are one MCP client's calls. */
export class DrivenRun {
  readonly #cursor = new TranscriptCursor();
  #queue: Promise<unknown> = Promise.resolve();
  /** How often the client has been told of something that it did not do itself. */
  #interruptions = 0;
  readonly #presence: AsyncDisposable;

  constructor(
    private readonly context: ClientContext,
    readonly run: Run,
  ) {
    this.#presence = announceClient(context.store, run.id);
  }

  /** Calls that come together run one by one, in the order in which they came. */
  call(name: string, args: unknown, controls: CallControls): Promise<CallResult> {
    const call: ToolCall = { type: "tool_call", id: newCallId(), name, arguments: JSON.stringify(args) };
    const known = this.#interruptions;
    const result = this.#queue.then(() =>
      this.#interruptions === known
        ? this.#perform(call, controls)
        : { texts: ["Not run: the answer to an earlier call has news for you. Read that first."], isError: true },
    );
    this.#queue = result.catch(() => {});
    return result;
  }

  /** Those of the task's own MCP servers are known only once the baseline has run. */
  async tools(): Promise<ToolDefinition[]> {
    const isPrepared = (head: Position) => isAtRest(head) || !["setup", "baseline"].includes(head.state.next.type);
    const { state } = await this.#until(isPrepared, { signal: new AbortController().signal, onWaiting: () => {} });
    const [first] = await readTranscript(this.context.store, state.transcript);
    return first?.role === "system" ? first.tools : [];
  }

  /** Pauses the run, which frees its services and ends `drover wait`. If that fails, a worker does it later. */
  async detach(): Promise<void> {
    await using _ = this.#presence;
    const { context, run } = this;
    const pause = async () => {
      const { state } = await headPosition(context.store, run);
      if (state.ending !== null || state.pause !== null) return;
      const options = { mayQueue: true, signal: AbortSignal.timeout(DETACH_MS) };
      await intervene(context, run.id, { type: "pause", reason: NO_CLIENT }, options);
    };
    await pause().catch(() => {});
  }

  async #perform(call: ToolCall, controls: CallControls): Promise<CallResult> {
    await this.context.requireWorker();
    using _ = this.context.monitor.watch(controls.onWaiting);
    for (;;) {
      const head = await this.#until(isAtRest, controls);
      // An earlier client left, or this one was taken for gone while it could not reach Postgres.
      if (head.state.pause === NO_CLIENT) {
        await new RunHandle(this.context, this.run).resume();
        continue;
      }
      const unseen = await this.#unseen(head);
      if (statusOf(head.state) !== "running" || this.#isInterruption(unseen))
        return this.#answer(head, unseen, { text: "This call was not carried out.", isError: true });
      await this.#offer(head, call, controls);
      const after = await this.#until(isAtRest, controls);
      const result = await this.#resultOf(call, after, await this.#unseen(after));
      if (result) return result;
    }
  }

  /** Returns once the head has moved, whether with this call or past it. */
  async #offer(head: Position, call: ToolCall, controls: CallControls): Promise<void> {
    const { store } = this.context;
    await this.context.persist(async () => {
      const taskQueue = await queueOf(store, this.run.id);
      await offerCall(store.database, head, call);
      const { workflow } = await this.context.temporal();
      await workflow.signalWithStart("run", { workflowId: this.run.id, taskQueue, args: [{}], signal: OFFER_SIGNAL });
    }, controls.signal);
    await this.#until(({ step }) => step.seq > head.step.seq, controls);
    await this.context.read(() => dropOffer(store.database, head));
  }

  /** Undefined if the call never became a turn. */
  async #resultOf(call: ToolCall, head: Position, unseen: Unseen): Promise<CallResult | undefined> {
    const isTurn = (message: Message) => message.role === "assistant" && toolCalls(message)[0]?.id === call.id;
    const turn = unseen.messages.findIndex(isTurn);
    if (turn < 0) return undefined;
    const result = unseen.messages.find((message) => message.role === "tool" && message.callId === call.id);
    const messages = unseen.messages.filter((message) => message !== result && !isTurn(message));
    const putOff = { text: "This call has not run yet. Its result will come with a later call.", isError: true };
    const hasMessage = unseen.messages.slice(turn).some(({ role }) => role === "user");
    const images = await this.context.read(() => imageBlocks(this.context.store.blobs, result && imagesIn(result)));
    const own = result?.role === "tool" ? result : putOff;
    return { ...this.#answer(head, { ...unseen, messages, reverted: undefined }, own, hasMessage), images };
  }

  /** The task and its baseline are news to a new client too, but no reason to turn its first call away. */
  #isInterruption({ messages, reverted }: Unseen): boolean {
    if (reverted !== undefined) return true;
    return messages.some(({ role }) => role === "assistant" || !this.#cursor.isAtStart);
  }

  #answer(
    head: Position,
    unseen: Unseen,
    own: { text: string; isError: boolean },
    hasMessage = this.#isInterruption(unseen),
  ) {
    const { messages, reverted } = unseen;
    if (hasMessage) this.#interruptions++;
    unseen.markSeen();
    const legend = messages.some(({ role }) => role === "assistant" || role === "tool") ? ` ${RECAP_LEGEND}` : "";
    const told = recap(messages, MAX_NEWS_LENGTH);
    const texts = [own.text, reverted, told && `From the run and its owner:${legend}\n\n${told}`, whyStopped(head)];
    return { texts: texts.filter((text): text is string => Boolean(text)), isError: own.isError };
  }

  async #until(isReached: (head: Position) => boolean, { signal, onWaiting }: CallControls): Promise<Position> {
    using changes = await this.context.follow(this.run.id);
    for (; ; await changes.changed()) {
      const head = await this.context.persist(() => headPosition(this.context.store, this.run), signal);
      signal.throwIfAborted();
      if (isReached(head)) return head;
      if (this.context.monitor.problem !== undefined) continue;
      const { hold, next } = head.state;
      onWaiting(
        privacyOf(head.state).mask(
          hold
            ? `waiting for the owner: drover ${hold.reason === "question" ? "answer" : "approve"} ${this.run.id}`
            : next.summary,
        ),
      );
    }
  }

  #unseen(head: Position): Promise<Unseen> {
    return this.context.read(() => this.#cursor.unseen(this.context.store, head));
  }
}

/** Nothing more will happen until the client or the owner acts. A hold is waited out, like a slow command. */
function isAtRest(head: Position): boolean {
  const { status, effect } = due(head.state);
  return status === "running" ? effect === "model" : status !== "waiting";
}

function whyStopped({ run, state }: Position): string | undefined {
  const status = statusOf(state);
  if (status === "running") return undefined;
  if (status === "paused")
    return `The run is paused. ${state.pause} Tell your user, who can go on with \`drover resume ${run.id}\`.`;
  return (
    `The run has ended: it is ${status}.${status === "failed" ? ` ${state.ending?.summary}` : ""} Your user's own ` +
    `files have not changed. They can see the work with \`drover diff ${run.id}\`, take it with \`drover apply\`, or ` +
    "open it again with `drover continue`."
  );
}

/** A call and its result, with room to spare. Only a revert or a new client needs more. */
const USUAL_LINKS = 8;

export interface Unseen {
  /** What the transcript holds that the client has not been told. */
  messages: Message[];
  /** Says so, if the run has been reverted since. */
  reverted?: string;
  /** Call it once the client has been told. */
  markSeen(): void;
}

interface SeenLink {
  hash: Hash;
  /** The client's last call up to there. */
  lastCall: string | undefined;
}

/** How much of a run's transcript one client knows. Its own conversation cannot be cut, so it is told of all else. */
class TranscriptCursor {
  #links: SeenLink[] = [];
  #seq: number | undefined;

  get isAtStart(): boolean {
    return this.#links.length === 0;
  }

  async unseen(store: Store, { run, step, state: { transcript: last, notices } }: Position): Promise<Unseen> {
    let links = await readLinks(store, Message, { last, count: USUAL_LINKS });
    if (!links.some(({ hash }) => hash === this.#links.at(-1)?.hash)) links = await readLinks(store, Message, { last });
    const places = new Map(links.map(({ hash }, index) => [hash, index]));
    const kept = this.#links.slice(0, this.#links.findLastIndex(({ hash }) => places.has(hash)) + 1);
    const shared = kept.at(-1);
    const fresh = links.slice((places.get(shared?.hash ?? "") ?? -1) + 1);
    // A revert of a call that was still running leaves no mark in the transcript.
    const steps = await stepRecords(store, run, (this.#seq ??= step.seq) + 1, step.seq);
    return {
      messages: fresh.map(({ item }) => item),
      reverted: steps.some(({ kind }) => kind === "revert") ? revertedTo(shared, notices) : undefined,
      markSeen: () => {
        this.#links = extended(kept, fresh);
        this.#seq = step.seq;
      },
    };
  }
}

/** `notices` tell of outside actions that could not be undone. */
function revertedTo(link: SeenLink | undefined, notices: readonly string[]): string {
  const point = link?.lastCall ? `at your call \`${link.lastCall}\`` : "before your first call";
  const text = `The owner has reverted the run. Its files and its plan are as they were ${point}, and later work is undone.`;
  return [text, ...notices].join("\n\n");
}

function extended(kept: SeenLink[], fresh: Link<Message>[]): SeenLink[] {
  const links = [...kept];
  for (const { hash, item } of fresh) {
    const call = item.role === "assistant" ? toolCalls(item).at(-1) : undefined;
    links.push({ hash, lastCall: call ? describeIntent(intentOf(call)) : links.at(-1)?.lastCall });
  }
  return links;
}
