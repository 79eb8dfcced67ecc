import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { connect, loadTask } from "drover";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const cli = (...args) =>
  execFileSync(process.execPath, [here("../../dist/client/cli/main.js"), ...args], { encoding: "utf8" });

// The CRM drops no duplicates. It kills the worker at the worst moment: with the refund taken and not yet answered.
const refunds = [];
const crm = createServer((request, response) => {
  if (request.method === "GET") return void response.end(JSON.stringify(refunds));
  void json(request).then((refund) => {
    refunds.push(refund);
    if (refunds.length === 1) process.kill(JSON.parse(cli("status", "--json")).workers[0].pid, "SIGKILL");
    console.log("CRM: took a refund, and killed the worker.");
    response.end();
  });
}).listen(0, "127.0.0.1");
await once(crm, "listening");

const drover = await connect({
  env: { ...process.env, CRM_URL: `http://127.0.0.1:${crm.address().port}` },
  onProgress: console.log,
});
const scope = `ticket-${Date.now()}`;
cli("state", "define", scope, here("state.yaml"), "--tenant", "acme");
const ticket = await drover.state(scope, { tenant: "acme" });
await ticket.update([
  { key: "complaint", op: "set", value: "I was charged twice for order 1041." },
  { key: "email", op: "set", value: "customer@example.com" },
  { key: "status", op: "set", value: "open" },
]);

async function work(role) {
  const task = await loadTask(`${here("team.ts")}#${role}`);
  const run = await drover.start({ ...task, state: { ...task.state, scope } }, { workspace: here("project") });
  for await (const step of run.steps()) {
    if (step.kind === "tool") console.log(`${role}: ${step.intent.tool}: ${step.outcome.text.split("\n")[0]}`);
    if (step.kind !== "hold") continue;
    console.log(`${role}: held, and approved: ${step.intent.tool} ${JSON.stringify(step.intent.args)}`);
    await run.approve({ intent: step.outcome.id, by: "supervisor" });
  }
  console.log(`${role}: ${(await run.result()).status}`);
}
await Promise.all(["researcher", "reviewer", "executor"].map(work));

console.log(`\n$ drover state log ${scope} --tenant acme\n${cli("state", "log", scope, "--tenant", "acme")}`);
console.log(`Refunds in the CRM: ${refunds.length}`);
crm.close();
await drover.close();
