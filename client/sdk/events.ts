import { setTimeout } from "node:timers/promises";
import { ANY_RUN } from "../../store/notifications.ts";
import { FIRST_CURSOR, latestCursor, readEvents, type RunEvent } from "../../store/trace/events.ts";
import { type Context, outlasting } from "./context.ts";

export interface EventsOptions {
  /** The `cursor` of the last event that was handled, or "start" for all that the store holds. Default: from now on. */
  after?: string;
  /** Ends the iteration within a second, with no error. */
  signal?: AbortSignal;
}

export async function* watchEvents(context: Context, { after, signal }: EventsOptions): AsyncGenerator<RunEvent> {
  const { store } = context;
  let cursor = after === "start" ? FIRST_CURSOR : (after ?? (await latestCursor(store)));
  using news = await context.notifications.subscribe(ANY_RUN);
  for (let delayMs = 1; !signal?.aborted;) {
    const { events, isMoreDue } = await outlasting(() => readEvents(store, cursor));
    yield* events;
    cursor = events.at(-1)?.cursor ?? cursor;
    if (events.length > 0) delayMs = 1;
    // The transaction that holds them back may be one that notifies nobody.
    if (isMoreDue) await setTimeout((delayMs = Math.min(delayMs * 2, 200)));
    else await news.changed();
  }
}
