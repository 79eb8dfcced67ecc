import type { Hash } from "../../core/json.ts";
import { Message, toolCalls } from "../../core/model/message.ts";
import { describeIntent, intentOf } from "../../core/run/tool-call.ts";
import type { Link } from "../../core/temporal/protocol.ts";
import type { Store } from "../../store/store.ts";
import { type Position, readLinks, stepRecords } from "../../store/trace/steps.ts";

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
export class TranscriptCursor {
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
