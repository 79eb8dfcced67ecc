import { Client, credentials, Metadata, type ServiceError, status } from "@grpc/grpc-js";
import type { google } from "@temporalio/proto";
import type { Message, Method } from "protobufjs";
import { api, schema } from "./messages.ts";

export const WORKFLOW_SERVICE = "temporal.api.workflowservice.v1.WorkflowService";
export const NO_LIMITS = { "grpc.max_receive_message_length": -1, "grpc.max_send_message_length": -1 };
const OWN_CALL_MS = 30_000;

export interface CallOptions {
  metadata?: Metadata;
  deadline?: Date | number;
  signal?: AbortSignal;
}

export function msOf(time: google.protobuf.ITimestamp | null | undefined): number {
  return Number(time?.seconds ?? 0) * 1000 + (time?.nanos ?? 0) / 1e6;
}

export function pathOf(method: Method): string {
  return `/${method.parent?.fullName.slice(1)}/${method.name}`;
}

export function codecOf(method: Method, side: "resolvedRequestType" | "resolvedResponseType") {
  const type = method.resolve() && method[side];
  if (!type) throw new Error(`Temporal's API has no types for ${method.name}.`);
  return {
    encode: (message: object) => Buffer.from(type.encode(message).finish()),
    decode: (bytes: Buffer) => type.decode(bytes),
  };
}

export function unlessGone(error: unknown): null {
  if ((Object(error) as Partial<ServiceError>).code === status.NOT_FOUND) return null;
  throw error;
}

/** The dev server itself. What goes this way is neither sealed nor opened. */
export class DevServer {
  #connected: { port: number; client: Client } | undefined;

  readonly workflows = api.workflowservice.v1.WorkflowService.create((rpc, bytes, done) => {
    const method = schema.lookupService(WORKFLOW_SERVICE).methods[rpc.name];
    if (!method) throw new Error(`Temporal's API has no ${rpc.name}.`);
    this.#send(method, Buffer.from(bytes), {}).then((answer) => done(null, answer), done);
  });

  constructor(private readonly port: () => number | undefined) {}

  async call(method: Method, request: object, options: CallOptions): Promise<Message> {
    const answer = await this.#send(method, codecOf(method, "resolvedRequestType").encode(request), options);
    return codecOf(method, "resolvedResponseType").decode(answer);
  }

  #send(method: Method, request: Buffer, options: CallOptions): Promise<Buffer> {
    const { metadata = new Metadata(), deadline = Date.now() + OWN_CALL_MS, signal } = options;
    const same = (bytes: Buffer) => bytes;
    return new Promise((resolve, reject) => {
      const end = (error: ServiceError | null, answer?: Buffer) => (answer ? resolve(answer) : reject(error));
      const call = this.#client().makeUnaryRequest(pathOf(method), same, same, request, metadata, { deadline }, end);
      signal?.addEventListener("abort", () => call.cancel());
    });
  }

  #client(): Client {
    const port = this.port();
    if (port === undefined) throw new Error("Temporal is starting.");
    if (this.#connected?.port !== port) {
      this.#connected?.client.close();
      const options = { ...NO_LIMITS, "grpc.enable_http_proxy": 0, "grpc.max_reconnect_backoff_ms": 1000 };
      this.#connected = { port, client: new Client(`127.0.0.1:${port}`, credentials.createInsecure(), options) };
    }
    return this.#connected.client;
  }
}
