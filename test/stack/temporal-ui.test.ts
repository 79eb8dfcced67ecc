import { join } from "node:path";
import { Client, Connection } from "@temporalio/client";
import { connect } from "../../client/index.ts";
import { readState } from "../../client/stack/state.ts";
import { stopStack } from "../../client/stack/stop.ts";
import { asSummary, quoted } from "../../core/temporal/details.ts";
import { inspectorOrigin, readInspectorAddress } from "../../store/settings/addresses.ts";
import { readSettings } from "../../store/settings/settings.ts";
import { useBrowser } from "../support/browser.ts";
import { newDatabase } from "../support/databases.ts";
import { bash, eventually, held, plan, prove, script, seqOf, useDrover, wrapUp, write } from "../support/drover.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";
import { useTemporal } from "../support/temporal.ts";

const { start, play } = useDrover();
const temporal = useTemporal();
const newPage = useBrowser();
const home = sharedEnv.DROVER_HOME;

const MARKUP = "` <img src=x> **bold** [a](/a)\n\n# b";
const AS_TEXT = "' <img src=x> **bold** [a](/a) # b";

const detailsOf = async (workflow) => (await workflow.query("__temporal_workflow_metadata")).currentDetails;

test.concurrent("Temporal's own UI finds a run, and shows its summaries, its plan and its fork as text", async () => {
  const steps = [{ id: "mend", goal: MARKUP, check: { type: "file", path: "done" } }];
  const turns = [[{ tool: "commit_plan", args: { steps } }, bash(`: touched; : '${MARKUP}'`), prove, write("a", "")]];
  const { run } = await start({ name: `Mend ${MARKUP}`, turns, approve: ["write_file"] });
  await held(run);
  const at = await seqOf(run, "touched");
  const [fork] = await run.fork({ at });
  await eventually(async () => (await detailsOf(temporal.workflow(run.id))).includes("Waiting"));

  const page = await newPage({ reducedMotion: "reduce" });
  const outside = [];
  await page.context().route(
    ({ hostname }) => !/^127\.0\.0\.1$|\.localhost$/.test(hostname),
    (route) => (outside.push(route.request().url()), route.abort()),
  );
  const query = encodeURIComponent(`DroverRoot="${run.id}" AND DroverStatus="waiting"`);
  const { ui } = readState(home).temporal;
  const list = `${ui}/api/v1/namespaces/default/workflows?query=${query}`;
  await eventually(async () => (await (await fetch(list)).json()).executions?.length === 2);
  const { runId } = await temporal.workflow(run.id).describe();
  await page.goto(`${ui}/namespaces/default/workflows/${run.id}/${runId}/timeline`);
  await page.getByText(`bash: : touched; : '${AS_TEXT}'`).first().waitFor();
  await page.getByText(`Fork at step ${at}`).first().waitFor();

  await page.getByRole("tab", { name: "Relationships" }).click();
  await page.getByRole("link", { name: fork.id }).first().waitFor();
  await page.getByRole("tab", { name: "User Metadata" }).click();
  const [summary, details] = [page.frameLocator("iframe").first(), page.frameLocator("iframe").last()];
  await summary.getByText(`Mend ${AS_TEXT}`).waitFor();
  await details.getByText("Waiting for approval").waitFor();
  expect(await details.locator("body").innerText()).toContain(`mend: ${AS_TEXT} (its check has run)`);
  expect(await details.locator("code").first().innerText()).toBe("write_file: a");
  expect(await details.locator("img, h1").count()).toBe(0);
  expect(await details.getByRole("link").getAttribute("href")).toBe(`${inspectorOrigin(home)}/runs/${run.id}`);
  expect(outside).toEqual([]);
  await Promise.all([run.cancel(), fork.cancel()]);
});

test.concurrent("plain steps add nothing to the history, which never has the prompt or the token", async () => {
  const idle = Array.from({ length: 10 }, () => bash("true"));
  const prompt = "Tidy up the whole of this workspace, and mind XYZZY.";
  const { run, info } = await play({ prompt, turns: [[plan(), ...idle, ...wrapUp]] });
  const history = await temporal.historyText(run.id);
  expect(history).not.toMatch(new RegExp(`XYZZY|${readInspectorAddress(home).token}`));
  // Of 17 activities, only the first two, the plan and the proof need one. A retry may add its own.
  expect(history.match(/"story"/g).length).toBeLessThan(8);

  const workflow = temporal.workflow(run.id);
  const { events } = await workflow.fetchHistory();
  expect(events.filter((event) => event.upsertWorkflowSearchAttributesEventAttributes)).toHaveLength(2);
  expect((await workflow.describe()).searchAttributes).toMatchObject({
    DroverTask: ["tidy-up-the-whole-of"],
    DroverStatus: ["self_checked"],
    DroverRoot: [run.id],
  });

  const [fork] = await run.fork({ at: info.head - 1 });
  const { parentExecution } = await temporal.workflow(fork.id).describe();
  const parent = await temporal.workflow(parentExecution.workflowId).describe();
  expect(await parent.staticSummary()).toBe(`Forks of \`${run.id}\`, which had ended`);
});

test.concurrent("a run ends on a Temporal that has no search attributes for it", async () => {
  const { address } = readState(home).temporal;
  const [connection, namespace] = [await Connection.connect({ address }), "unregistered"];
  await connection.workflowService.registerNamespace({
    namespace,
    workflowExecutionRetentionPeriod: { seconds: 86_400 },
  });
  const env = {
    ...sharedEnv,
    DROVER_HOME: join(scratch(), "home"),
    DROVER_DATABASE_URL: await newDatabase(),
    TEMPORAL_ADDRESS: address,
    TEMPORAL_NAMESPACE: namespace,
    DROVER_LOCAL_WORKER: "true",
  };
  try {
    await using drover = await connect({ env });
    const run = await drover.start(
      { prompt: "Do it.", model: script([[plan(), ...wrapUp]]) },
      { workspace: scratch() },
    );
    const workflow = new Client({ connection, namespace }).workflow.getHandle(run.id);
    expect(await workflow.result()).toMatchObject({ status: "self_checked" });
    expect(await detailsOf(workflow)).toMatch(/Ended self_checked[^]*step-1/);
    expect((await workflow.describe()).searchAttributes).not.toHaveProperty("DroverStatus");
  } finally {
    await Promise.all([stopStack(readSettings(env)), connection.close()]);
  }
});

test("a summary goes unquoted only if Markdown would leave it alone", () => {
  const plain = ["bash: npm test", "write_file: src/a_b.ts", "run the owner's checks"];
  const marked = [
    "a _b_",
    "a *b*",
    "a www.b.c",
    "a http://b",
    "a@b.c",
    "a <b>",
    "a &lt;",
    "# a",
    "1. a",
    "a\n=",
    "a --b",
  ];
  expect([...plain, ...marked].filter((text) => !asSummary(text).startsWith("`"))).toEqual(plain);
});

test("the widest summary fits the 400 bytes that Temporal allows", () => {
  expect(Buffer.byteLength(JSON.stringify(`Task ${quoted("🐑".repeat(500))}`))).toBeLessThanOrEqual(400);
});
