// Tells what came through the front from what a stranger has put into a workflow.
import type { temporal } from "@temporalio/proto";
import { READY_SIGNAL } from "../../../../../core/temporal/names.ts";
import type { Key, Seal } from "./key.ts";
import { api, is, labels, openPart, type Place, walk } from "./messages.ts";
import { msOf } from "./server.ts";

type Event = temporal.api.history.v1.IHistoryEvent;
type Payloads = temporal.api.common.v1.IPayloads;

/** A signal or a request to stop names no execution. A copy of one that was lost must not count in a later one. */
const FRESH_MS = 30_000;

function isFresh(seal: Seal | undefined, event: Event): seal is Seal {
  return seal !== undefined && Math.abs(msOf(event.eventTime) - seal.atMs) < FRESH_MS;
}

/** The first seal, if all of these payloads have this label. It opens them. */
export function vouched(key: Key, label: string, given: Payloads | null | undefined): Seal | undefined {
  const seals = (given?.payloads ?? []).map((payload) => openPart(key, payload));
  return seals.every((seal) => seal?.label === label) ? seals[0] : undefined;
}

/** For an event that cancels or terminates. */
export function isOwnersStop(key: Key, place: Place, event: Event): boolean {
  const stop =
    event.workflowExecutionCancelRequestedEventAttributes ?? event.workflowExecutionTerminatedEventAttributes;
  const seal = stop && openPart(key, stop);
  return seal?.label === labels.stop(place) && isFresh(seal, event);
}

/** A stranger's update loses its arguments, so the workflow refuses it. */
export function screenUpdates(key: Key, place: Place, within: unknown): void {
  walk(within, undefined, (part) => {
    if (is(part, api.update.v1.Request) && part.input && !vouched(key, labels.update(place, part), part.input.args))
      part.input.args = null;
  });
}

/** Makes a stranger's signal or update harmless. False for an event that must not be acted on at all. */
export function screenEvent(key: Key, place: Place, event: Event): boolean {
  // A history from before the key must replay as it was.
  if (msOf(event.eventTime) < key.createdAtMs) return false;
  screenUpdates(key, place, event);
  const {
    workflowExecutionSignaledEventAttributes: signal,
    workflowTaskCompletedEventAttributes: decided,
    activityTaskCompletedEventAttributes: completed,
    activityTaskFailedEventAttributes: failed,
  } = event;
  if (signal) {
    const seal = vouched(key, labels.signal(place, signal.signalName), signal.input);
    const idPayload = { metadata: { encoding: Buffer.from("json/plain") }, data: Buffer.from(`"${seal?.id}"`) };
    // The store takes an intervention once for each id, so a copy of the owner's signal does nothing either.
    if (isFresh(seal, event)) signal.input = { payloads: [...(signal.input?.payloads?.slice(0, 1) ?? []), idPayload] };
    else Object.assign(signal, { signalName: READY_SIGNAL, input: null });
  }
  const answer = decided ?? completed ?? failed;
  if (answer) {
    const label = labels.task({ ...place, eventId: answer.scheduledEventId }, failed ? "failed" : "completed");
    return (
      openPart(key, answer)?.label === label && (!completed || vouched(key, label, completed.result) !== undefined)
    );
  }
  return !event.workflowExecutionCancelRequestedEventAttributes || isOwnersStop(key, place, event);
}
