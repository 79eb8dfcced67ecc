import { once } from "node:events";
import { createServer } from "node:net";
import { json } from "node:stream/consumers";
import { type handleUnaryCall, Metadata, Server, ServerCredentials, type ServiceError, status } from "@grpc/grpc-js";
import { errorMessage } from "../../../../../core/errors.ts";
import { note } from "../../watchdog.ts";
import type { HeldPort } from "../held-port.ts";
import { ownerOnly } from "../peer.ts";
import { passOn, type UiHandler } from "../ui.ts";
import { schema } from "./messages.ts";
import { Relay } from "./relay.ts";
import { codecOf, DevServer, NO_LIMITS, pathOf, WORKFLOW_SERVICE } from "./server.ts";

const SERVICES = [WORKFLOW_SERVICE, "temporal.api.operatorservice.v1.OperatorService", "grpc.health.v1.Health"];
const HOP_HEADERS = /^(grpc-|content-|te$|user-agent$|accept-encoding$)/;
const DETAILS = "grpc-status-details-bin";

/** The UI's server calls Temporal directly, as a stranger does. So the front makes these calls in its place. */
const UI_ACTIONS = {
  SignalWorkflowExecution: /^workflows\/(?<workflowId>[^/]+)\/signal\/(?<signalName>[^/]+)$/,
  RequestCancelWorkflowExecution: /^workflows\/(?<workflowId>[^/]+)\/cancel$/,
  TerminateWorkflowExecution: /^workflows\/(?<workflowId>[^/]+)\/terminate$/,
  PatchSchedule: /^schedules\/(?<scheduleId>[^/]+)\/patch$/,
};
const UI_QUERY = /^workflows\/[^/]+\/query\/[^/]+$/;

/** Serves Temporal's gRPC API on `socket`, to the owner alone. `port` gives the dev server's own while that is up. */
export async function openSealed(home: string, socket: HeldPort, port: () => number | undefined) {
  const relay = new Relay(home, new DevServer(port));
  const grpc = new Server(NO_LIMITS);
  for (const method of SERVICES.flatMap((name) => schema.lookupService(name).methodsArray)) {
    if (method.responseStream) continue;
    const handle: handleUnaryCall<object, object> = (call, answer) => {
      const left = new AbortController();
      call.once("cancelled", () => left.abort());
      const metadata = call.metadata.clone();
      for (const name of Object.keys(metadata.getMap())) if (HOP_HEADERS.test(name)) metadata.remove(name);
      relay.call(method, call.request, { metadata, deadline: call.getDeadline(), signal: left.signal }).then(
        (response) => answer(null, response),
        (error: unknown) => answer(statusOf(error)),
      );
    };
    const [request, response] = [codecOf(method, "resolvedRequestType"), codecOf(method, "resolvedResponseType")];
    grpc.register(pathOf(method), handle, response.encode, request.decode, "unary");
  }
  const injector = grpc.createConnectionInjector(ServerCredentials.createInsecure());
  const accept = ownerOnly((connection) => {
    injector.injectConnection(connection);
    connection.resume();
  });
  const server = createServer({ pauseOnConnect: true, noDelay: true }, accept);
  await once(server.listen(socket), "listening");
  server.on("error", (error) => note(`Temporal's port could not take a connection: ${error.message}`));
  return { adopt: () => relay.adopt(), handleUi: uiHandler(relay) };
}

function statusOf(error: unknown) {
  const { code, details, metadata: given } = Object(error) as Partial<ServiceError>;
  const metadata = new Metadata();
  for (const value of given?.get(DETAILS) ?? []) metadata.add(DETAILS, value);
  return { code: given ? code : status.UNAVAILABLE, details: details ?? errorMessage(error), metadata };
}

function uiHandler(relay: Relay): UiHandler {
  return async (request, response, forward) => {
    const { pathname, searchParams } = new URL(request.url ?? "", "http://localhost");
    const [, namespace, path] = /^\/api\/v1\/namespaces\/([^/]+)\/(.+)/.exec(pathname) ?? [];
    if (namespace === undefined || path === undefined) return passOn(request, response, forward);
    const send = (code: number, body: unknown) =>
      void response.writeHead(code, { "content-type": "application/json" }).end(JSON.stringify(body));
    if (request.method === "GET" || UI_QUERY.test(path)) {
      delete request.headers["accept-encoding"];
      const answer = await forward();
      const body = await json(answer);
      relay.open(body);
      return send(answer.statusCode ?? 502, body);
    }
    for (const [name, pattern] of Object.entries(UI_ACTIONS)) {
      const names = pattern.exec(path)?.groups;
      const method = schema.lookupService(WORKFLOW_SERVICE).methods[name];
      if (!names || !method?.resolvedRequestType) continue;
      const { workflowId, ...named } = Object.fromEntries(
        Object.entries({ namespace, ...names }).map(([field, value]) => [field, decodeURIComponent(value)]),
      );
      const given = Object(await json(request).catch(() => ({}))) as { workflowExecution?: object };
      const workflowExecution = { runId: searchParams.get("execution.runId"), ...given.workflowExecution, workflowId };
      await relay.call(method, method.resolvedRequestType.fromObject({ ...given, ...named, workflowExecution }));
      return send(200, {});
    }
    send(501, { message: "On this system, use Temporal's CLI for that." });
  };
}
