import type { Hash } from "../../core/json.ts";
import { Message, toolCalls } from "../../core/message.ts";
import type { Link } from "../../core/protocol.ts";
import { describeIntent, intentOf } from "../../core/tools.ts";
import { readLinks } from "../../store/links.ts";
import type { Store } from "../../store/store.ts";

/** A call and its result, with room to spare. Only a revert or a new client needs more. */
const USUAL_LINKS = 8;

export interface News {
  /** What the transcript holds that the client has not been told. */
  messages: Message[];
  /** Says so, if some of what the client was told has been undone. */
  reverted?: string;
  /** Call it once the client has been told. */
  markTold(): void;
}

/** How much of a run's transcript one client knows. Its own conversation cannot be cut, so it is told of all else. */
export class Told {
  #links: { hash: Hash; lastCall: string | undefined }[] = [];

  get isNothing(): boolean {
    return this.#links.length === 0;
  }

  async news(store: Store, last: Hash | null): Promise<News> {
    let links = await readLinks(store, Message, { last, count: USUAL_LINKS });
    if (!links.some(({ hash }) => hash === this.#links.at(-1)?.hash)) links = await readLinks(store, Message, { last });
    const places = new Map(links.map(({ hash }, index) => [hash, index]));
    const kept = this.#links.slice(0, this.#links.findLastIndex(({ hash }) => places.has(hash)) + 1);
    const shared = kept.at(-1);
    const fresh = links.slice((places.get(shared?.hash ?? "") ?? -1) + 1);
    const point = shared?.lastCall ? `at your call \`${shared.lastCall}\`` : "before your first call";
    return {
      messages: fresh.map(({ item }) => item),
      reverted:
        kept.length < this.#links.length
          ? `The owner has reverted the run. Its files and its plan are as they were ${point}. What you did after that is undone.`
          : undefined,
      markTold: () => this.#extend(kept, fresh),
    };
  }

  #extend(kept: { hash: Hash; lastCall: string | undefined }[], fresh: Link<Message>[]): void {
    this.#links = [...kept];
    for (const { hash, item } of fresh) {
      const call = item.role === "assistant" ? toolCalls(item).at(-1) : undefined;
      this.#links.push({ hash, lastCall: call ? describeIntent(intentOf(call)) : this.#links.at(-1)?.lastCall });
    }
  }
}
