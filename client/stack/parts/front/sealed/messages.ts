// Seals what a request would leave in Temporal, and opens it again in a response.
import proto, { type google, type temporal } from "@temporalio/proto";
import protobuf from "protobufjs";
import type { Key, Seal } from "./key.ts";

export const schema = proto as unknown as protobuf.Root;
export const { api } = proto.temporal;

type Payload = temporal.api.common.v1.IPayload;
type Payloads = temporal.api.common.v1.IPayloads;

const SEALED = Buffer.from("binary/sealed");
const SEALED_TEXT = "sealed:";
/** No other is opened, or a stranger could put a sealed text where the worker repeats it in the clear. */
const TEXT_FIELDS = ["message", "stackTrace", "identity", "reason", "cause"];
/** Temporal must read these. */
const CLEAR_FIELD = "searchAttributes";

/** Where a message leads. `eventId` is that of the event that scheduled the task. */
export interface Place {
  workflowId?: string | null;
  runId?: string | null;
  eventId?: { toString(): string } | null;
}

export const labels = {
  signal: ({ workflowId }: Place, name: unknown) => JSON.stringify(["signal", workflowId, name]),
  update: ({ workflowId }: Place, { meta, input }: temporal.api.update.v1.IRequest) =>
    JSON.stringify(["update", workflowId, meta?.updateId, input?.name]),
  stop: ({ workflowId }: Place) => JSON.stringify(["stop", workflowId]),
  activity: ({ runId }: Place, task: Pick<temporal.api.command.v1.IScheduleActivityTaskCommandAttributes, Named>) =>
    JSON.stringify(["activity", runId, task.activityId, task.activityType?.name]),
  task: ({ runId, eventId }: Place, end: "completed" | "failed") => JSON.stringify([end, runId, eventId?.toString()]),
};
type Named = "activityId" | "activityType";

/** The start of the server's own `Task`, which is what a task's token holds. */
const Token = new protobuf.Type("Token")
  .add(new protobuf.Field("workflowId", 2, "string"))
  .add(new protobuf.Field("runId", 3, "string"))
  .add(new protobuf.Field("eventId", 4, "int64"));

export function is<Decoded>(message: object, type: { decode(bytes: Uint8Array): Decoded }): message is Decoded & {} {
  return (message as { $type?: unknown }).$type === type;
}

/** Visits a decoded message, or its JSON, from the top down. `visit` may change it, and gives its parts' context. */
export function walk<Context>(value: unknown, context: Context, visit: (part: object, context: Context) => Context) {
  if (typeof value !== "object" || value === null || ArrayBuffer.isView(value)) return;
  const inner = visit(value, context);
  const packed: google.protobuf.IAny = value;
  const name = packed.type_url?.match(/\/(temporal\.api\.update\.[\w.]+)$/)?.[1];
  const type = name === undefined ? undefined : schema.lookup(name);
  if (type instanceof protobuf.Type && packed.value) {
    const body = type.decode(packed.value);
    walk(body, inner, visit);
    packed.value = type.encode(body).finish();
  } else for (const [field, part] of Object.entries(value)) if (field !== CLEAR_FIELD) walk(part, inner, visit);
}

export function sealRequest(key: Key, request: object): void {
  const { workflowservice, command, update, failure, common } = api;
  const text = (label: string, given: string) => SEALED_TEXT + key.seal(label, Buffer.from(given)).toString("base64");
  const done = new Set<Payload>();
  const seal = (label: string, payload: Payload) => {
    if (done.has(payload)) return;
    const data = key.seal(label, common.v1.Payload.encode(payload).finish());
    done.add(Object.assign(payload, { metadata: { encoding: SEALED }, data }));
  };
  /** With no payload there would be nothing to bear the label. */
  const labelled = (label: string, given: Payloads | null | undefined): Payloads => {
    const payloads = given?.payloads?.length
      ? given.payloads
      : [{ metadata: { encoding: Buffer.from("binary/null") } }];
    for (const payload of payloads) seal(label, payload);
    return { payloads };
  };
  const { taskToken } = request as { taskToken?: Uint8Array };
  const answer = (given: { identity: string }, end: "completed" | "failed") => {
    const place = Token.decode(taskToken ?? Buffer.alloc(0)) as Place;
    given.identity = text(labels.task(place, end), given.identity);
    return place;
  };

  walk(request, {} as Place, (part, place) => {
    const { v1: calls } = workflowservice;
    const target = (part as { workflowExecution?: Place | null }).workflowExecution ?? place;
    if (is(part, common.v1.Payload)) seal("", part);
    else if (is(part, failure.v1.Failure))
      Object.assign(part, { message: text("", part.message), stackTrace: text("", part.stackTrace) });
    else if (is(part, calls.SignalWorkflowExecutionRequest))
      part.input = labelled(labels.signal(target, part.signalName), part.input);
    else if (is(part, calls.SignalWithStartWorkflowExecutionRequest))
      part.signalInput = labelled(labels.signal(part, part.signalName), part.signalInput);
    else if (is(part, command.v1.SignalExternalWorkflowExecutionCommandAttributes))
      part.input = labelled(labels.signal(part.execution ?? {}, part.signalName), part.input);
    else if (is(part, update.v1.Request)) {
      if (part.input?.args?.payloads?.length) part.input.args = labelled(labels.update(place, part), part.input.args);
    } else if (is(part, calls.RequestCancelWorkflowExecutionRequest))
      part.reason = text(labels.stop(target), part.reason);
    else if (is(part, calls.TerminateWorkflowExecutionRequest)) part.reason = text(labels.stop(target), part.reason);
    else if (is(part, command.v1.RequestCancelExternalWorkflowExecutionCommandAttributes))
      part.reason = text(labels.stop(part), part.reason);
    else if (is(part, command.v1.ScheduleActivityTaskCommandAttributes))
      part.input = labelled(labels.activity(place, part), part.input);
    else if (is(part, calls.RespondWorkflowTaskCompletedRequest)) return answer(part, "completed");
    else if (is(part, calls.RespondActivityTaskFailedRequest)) answer(part, "failed");
    else if (is(part, calls.RespondActivityTaskCompletedRequest))
      part.result = labelled(labels.task(answer(part, "completed"), "completed"), part.result);
    return target;
  });
}

/** Opens one part in place: a payload, or the texts of a message. In JSON, bytes are base64. */
export function openPart(key: Key, part: object): Seal | undefined {
  const fields = part as Record<string, unknown> & { metadata?: Record<string, unknown> | null };
  const bytesOf = (value: unknown) =>
    typeof value === "string" ? Buffer.from(value, "base64") : Buffer.from(value instanceof Uint8Array ? value : []);
  if (fields.metadata?.encoding !== undefined && SEALED.equals(bytesOf(fields.metadata.encoding))) {
    const opened = key.open(bytesOf(fields.data));
    if (opened === undefined) return undefined;
    const { Payload } = api.common.v1;
    const payload = Payload.decode(opened.content);
    const shown: Record<string, unknown> = Payload.toObject(
      payload,
      typeof fields.data === "string" ? { bytes: String } : {},
    );
    Object.assign(part, { metadata: shown.metadata, data: shown.data });
    return opened;
  }
  let seal: Seal | undefined;
  for (const field of TEXT_FIELDS) {
    const value = fields[field];
    if (typeof value !== "string" || !value.startsWith(SEALED_TEXT)) continue;
    const opened = key.open(bytesOf(value.slice(SEALED_TEXT.length)));
    if (opened) fields[field] = opened.content.toString();
    seal ??= opened;
  }
  return seal;
}
