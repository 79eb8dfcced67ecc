// Runs the workflow twice, with scripted models: once to its end, and once to be cancelled.
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { Client } from "@temporalio/client";
import { DefaultLogger, NativeConnection, Runtime, Worker } from "@temporalio/worker";
import { connect } from "drover";
import { createActivities } from "./activities.ts";

const here = (path: string) => fileURLToPath(new URL(path, import.meta.url));
const env = { ...process.env };
const drover = await connect({ env });

// Your workflows can be on any Temporal. Here they share Drover's, on a task queue of their own.
const status = execFileSync(process.execPath, [here("../../dist/client/cli/main.js"), "status", "--json"]);
const { address, namespace } = JSON.parse(String(status)).temporal;
Runtime.install({ logger: new DefaultLogger("ERROR") });
const connection = await NativeConnection.connect({ address });
const client = new Client({ connection, namespace });
const taskQueue = `tickets-${randomUUID()}`;
const worker = await Worker.create({
  connection,
  namespace,
  taskQueue,
  workflowsPath: here("workflows.ts"),
  activities: createActivities(drover),
});

async function open(script: string) {
  env.DROVER_MODEL = `script:${here(script)}`;
  const number = randomUUID().slice(0, 8);
  const ticket = { number, prompt: "Dates with a time zone are parsed wrongly.", workspace: here("../demo/project") };
  const workflow = await client.workflow.start("resolveTicket", { taskQueue, workflowId: number, args: [ticket] });
  return { workflow, run: async () => (await drover.list({ labels: { ticket: number } }))[0] };
}

await worker.runUntil(async () => {
  const first = await open("../demo/agent.yaml");
  console.log(`The first ticket's run is ${await first.workflow.result()}.`);

  const second = await open("slow-agent.yaml");
  while ((await second.run()) === undefined) await setTimeout(100);
  await second.workflow.cancel();
  await second.workflow.result().catch(() => {});
  console.log(`The second ticket was withdrawn, and its run is ${(await second.run())?.status}.`);
});
await Promise.all([connection.close(), drover.close()]);
