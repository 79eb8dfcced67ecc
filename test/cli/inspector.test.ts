import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { lengthen } from "../../bench/inspector.ts";
import { inspectorLink, inspectorOrigin } from "../../store/settings/addresses.ts";
import { useBrowser } from "../support/browser.ts";
import {
  bash,
  byTurn,
  eventually,
  finish,
  giveUp,
  held,
  hold,
  KEYS,
  plan,
  prove,
  script,
  seqOf,
  stepsOf,
  useDrover,
  useModelServers,
  wrapUp,
  write,
} from "../support/drover.ts";
import { openSharedStore, scratch, sharedEnv } from "../support/shared-stack.ts";

const { drover, start, play } = useDrover(KEYS);
const serve = useModelServers();
const newPage = useBrowser();

let link: URL;
let page;
/** Script errors, breaches of the content policy, and requests to anywhere else. */
const faults = [];

beforeAll(async () => {
  [page] = await Promise.all([newPage(), drover()]);
  link = new URL(inspectorLink(sharedEnv.DROVER_HOME));
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => {
    if (message.type() === "error" && !message.text().startsWith("Failed to load resource"))
      faults.push(message.text());
  });
  page.on("request", (request) => new URL(request.url()).origin === link.origin || faults.push(request.url()));
  // Not the list of runs, which would be read again at every step of the other test files.
  await page.goto(`${link.origin}/nowhere${link.search}`);
  await page.getByRole("link", { name: "Runs", exact: true }).waitFor();
});
afterEach(async () => {
  // A page that is left open goes on asking, at every step of any run.
  await page.goto("about:blank");
  if (faults.length > 0) throw new Error(faults.splice(0).join("\n"));
});

const open = (path) => page.goto(link.origin + path);
const click = (name, within = page) => within.getByRole("button", { name, exact: true }).click();
const see = (text, selector = "body") => page.locator(selector).getByText(text).first().waitFor();
const seeStatus = (status) => page.locator(".run-header .status").getByText(status, { exact: true }).waitFor();

async function confirm(verb, text?) {
  const dialog = page.getByRole("dialog");
  if (text) await dialog.getByRole("textbox").fill(text);
  await click(verb, dialog);
  await dialog.waitFor({ state: "detached" });
}

test("a held intent is approved by a click, a step is forked, and the branches and proofs are shown", async () => {
  const { run } = await start({
    approve: [{ contains: "published" }],
    turns: [plan(), write("note", "first\n"), bash("echo published > note"), wrapUp],
  });
  await open(`/runs/${run.id}`);
  await see("echo published > note", ".hold .fields");
  await click("Approve");
  await seeStatus("self checked");
  expect((await stepsOf(run)).find(({ kind }) => kind === "approve").intent.by).toBe("inspector");
  expect(await page.getByRole("link", { name: "Temporal" }).getAttribute("href")).toBe(run.temporalUrl);

  const seq = await seqOf(run, "first");
  await page
    .getByRole("navigation", { name: "Steps" })
    .getByRole("link", { name: /write_file\s*note/ })
    .click();
  await see("+first", "article .added");
  expect(page.url()).toBe(`${link.origin}/runs/${run.id}/steps/${seq}`);
  await click("Fork from here");
  await confirm("Fork", "Keep it private.");
  await see("Keep it private.", ".graph [aria-current]");
  const [branch] = await run.family();
  expect(branch.parent).toEqual({ run: run.id, seq });

  await click("Deny");
  await confirm("Deny", "Not this one.");
  await seeStatus("self checked");
  expect(await page.locator(".graph .head").count()).toBe(2);
  await page.getByRole("link", { name: "Compare" }).first().click();
  await page.getByLabel("From run").selectOption(run.id);
  await see("-published", ".removed");
  await see("+first", ".added");
  expect(page.url()).toBe(`${link.origin}/runs/${branch.id}/compare?from=${run.id}`);

  await page.getByRole("link", { name: "Plan", exact: true }).click();
  await see("fails on the old code and passes now", ".verdict");
  expect(await page.getByRole("row", { name: /The check passes/ }).innerText()).toMatch(/failed.*passed/s);
});

test("the agent's question is shown with the command that answers it, and then the answer", async () => {
  const { run } = await start({ askOwner: true, turns: [{ tool: "ask_owner", args: { question: "Tabs?" } }, giveUp] });
  await open(`/runs/${run.id}`);
  await see("Tabs?", ".hold .fields");
  await see(/drover answer \S+ TEXT/, ".hold");
  expect(await page.getByRole("button", { name: "Approve" }).count()).toBe(0);
  await run.answer("Spaces, please.");
  await see("Spaces, please.");
});

test("a steer and a pause that wait for a command are shown as queued", async () => {
  const busy = hold();
  const { run } = await start({ turns: [bash(busy.command), giveUp] });
  await busy.reached();
  await open(`/runs/${run.id}`);
  await seeStatus("running");
  await page.keyboard.press("p");
  await see("Queued: pause", ".queued");
  await page.keyboard.press("s");
  await confirm("Send", "Go slow.");
  await see("Queued: steer: Go slow.", ".queued");
  await busy.release();
  await seeStatus("paused");
  await see("Go slow.", ".steps");
  expect(await page.locator(".queued").count()).toBe(0);
  await run.cancel();
});

test("the keyboard steers, pauses, reverts and cancels, and a refusal is shown", async () => {
  const { run } = await start({ approve: ["bash"], turns: [plan(), bash("true"), bash("true"), giveUp] });
  await held(run);
  await open(`/runs/${run.id}`);
  await seeStatus("waiting");
  await page.keyboard.press("p");
  await seeStatus("paused");
  await page.keyboard.press("s");
  await confirm("Send", "Go fast.");
  await see("Go fast.", ".steps");

  for (const [key, seq] of [
    ["g", 0],
    ["j", 1],
    ["j", 2],
    ["k", 1],
  ]) {
    await page.keyboard.press(key);
    await see(`Step ${seq}`, "article h2");
  }
  await page.keyboard.press("r");
  await confirm("Revert");
  await see("to step 1", ".steps");

  await page.keyboard.press("f");
  await page.getByLabel("Branches").fill("999");
  await click("Fork");
  await see("must be 256 or less", "dialog [role=alert]");
  await click("Close");
  await click("Cancel run");
  await confirm("Cancel the run");
  await seeStatus("cancelled");
  const kinds = (await stepsOf(run)).map(({ kind }) => kind);
  expect(kinds).toEqual(expect.arrayContaining(["pause", "steer", "revert", "cancel"]));
});

test("markup in names, files and a model's words stays text, and usage is plotted", async () => {
  const markup = "<img src=x onerror=alert(1)>";
  const turns = byTurn([plan(), write(markup, `${markup}\u202e\u001b[2J\n`), wrapUp]);
  const { task } = await serve((request) => ({ ...turns(request), text: markup }));
  const modelOptions = { ...task.modelOptions, prices: { input: 3, output: 15 } };
  const { run, info } = await play({ ...task, modelOptions, name: markup, prompt: markup });
  const expectNoImage = async () => expect(await page.locator("main img").count()).toBe(0);

  await open(`/runs/${run.id}/compare`);
  await see(markup, ".file .path");
  await see(`+${markup}\\u202e\\u001b[2J`, ".added");
  await expectNoImage();
  await open(`/runs/${run.id}/steps/2`);
  await see(markup, "article .prose");
  await see("Thought 0.", "article .prose");
  await expectNoImage();

  await page.getByRole("link", { name: "Usage" }).click();
  await page.getByRole("img", { name: "Cost so far" }).waitFor();
  expect(await page.getByRole("img", { name: "Prompt tokens per turn" }).locator("a").count()).toBe(info.usage.turns);

  await page.keyboard.press("u");
  await page.getByLabel("Filter").fill(run.id);
  // Other files' runs may have pushed it off the first page.
  await eventually(async () => {
    await page.locator("button.more").evaluateAll((buttons) => buttons.forEach((button) => button.click()));
    return page.locator("tbody").getByText(markup).isVisible();
  });
  await expectNoImage();
});

test("a check's screenshot is shown", async () => {
  const { run } = await play({
    files: { "page.txt": "Empty" },
    services: [{ name: "web", command: "python3 -m http.server 3000", port: 3000 }],
    checks: [{ type: "screenshot", url: "http://localhost:3000/page.txt", text: "Empty" }],
    turns: [giveUp],
  });
  await open(`/runs/${run.id}/plan`);
  const picture = page
    .getByRole("row", { name: /Your check/ })
    .getByRole("img")
    .first();
  await picture.evaluate((image) => image.decode());
  expect(await picture.evaluate((image) => image.naturalWidth)).toBeGreaterThan(100);
});

test("shared state is shown with its history, and no answer holds a sensitive value", async () => {
  const [scope, secret] = [randomUUID(), "4111-1111-2222\nsecond-line"];
  const state = await (await drover()).state(scope);
  await state.define({ fields: { card: { sensitive: true }, count: {}, note: { write: ["worker"] } } });
  await state.set("card", secret);
  for (let count = 0; count < 55; count++) await state.increment("count");
  const { run, info } = await play({
    role: "worker",
    state: { scope },
    turns: [
      [plan(), { tool: "state_get", args: { key: "card" } }],
      write("done", `${secret}\n`),
      [{ tool: "state_set", args: { key: "note", value: "The card is valid." } }, prove, finish(secret)],
    ],
  });
  await state.set("count", `A copy: ${secret}`);
  const { run: teammate } = await play({ role: "worker", state: { scope }, turns: [giveUp] });
  const { fields } = await (await (await drover()).inspect(teammate.id)).state();
  expect(fields.map(({ value }) => value)).toEqual(["[sensitive]", "A copy: [sensitive]", "The card is valid."]);

  await open(`/runs/${run.id}/state`);
  await see("The card is valid.", ".own");
  await see("[sensitive]", ".value");
  await click("Older");
  await see("define", "tbody");
  await see("[sensitive]", "td.wide");

  const steps = Array.from({ length: info.head + 1 }, (_, seq) => `/steps/${seq}`);
  const paths = ["", "/state", "/state?before=5", "/changes", "/proofs", `/steps?from=0&to=${info.head}`, ...steps];
  const headers = { authorization: `Bearer ${link.searchParams.get("token")}` };
  const answers = await Promise.all(
    paths.map((path) => fetch(`${inspectorOrigin(sharedEnv.DROVER_HOME)}/api/runs/${run.id}${path}`, { headers })),
  );
  expect(answers.filter(({ ok }) => !ok)).toEqual([]);
  const text = (await Promise.all(answers.map((answer) => answer.text()))).join();
  expect(text).toContain("+[sensitive]");
  expect(text).not.toMatch(/4111-1111|second-line/);
});

test("a long run is drawn a window at a time, and what is missing says so", async () => {
  const { run } = await play({ turns: [giveUp] });
  const store = await openSharedStore();
  await lengthen(store, run.id, 160).finally(() => store.database.close());
  const info = await run.info();
  await open(`/runs/${run.id}`);
  await see(`${info.head}`, ".steps [aria-current]");
  expect(await page.locator(".steps a").count()).toBeLessThanOrEqual(100);
  await page.keyboard.press("g");
  await see("Do the task.", ".steps [aria-current]");
  const samples = await (await (await drover()).inspect(run.id)).usage();
  expect(samples.length).toBeLessThanOrEqual(101);
  expect(samples.at(-1)).toEqual({ seq: info.head, usage: info.usage });

  await open(`/runs/${run.id}/steps/9999`);
  await see("has no step 9999", "[role=alert]");
  await open("/runs/no-such-run");
  await see('There is no run "no-such-run"', "[role=alert]");
});

test("a deep link is refused until the browser has had the token, which no other port then gets", async () => {
  const task = { name: "a private task", prompt: "Rest.", model: script([giveUp]) };
  const run = await (await drover()).start(task, { workspace: scratch(), id: `ticket:v1.${randomUUID()}` });
  const stranger = await newPage();
  expect((await stranger.goto(run.inspectorUrl)).status()).toBe(401);
  await stranger.getByText("has not been let in").waitFor();
  expect(await stranger.content()).not.toContain("a private task");

  const tab = await stranger.context().newPage();
  await tab.goto(link.href);
  await stranger.getByRole("heading", { name: "a private task" }).waitFor();
  await tab.waitForURL(`${link.origin}/`);

  const received = [];
  const neighbour = createServer((request, response) => {
    received.push(request.headers);
    response.setHeader("content-type", "text/html").end(`<a href="${link.origin}/runs/${run.id}?token=wrong">run</a>`);
  }).listen(0, "127.0.0.1");
  try {
    await once(neighbour, "listening");
    await tab.goto(`http://127.0.0.1:${neighbour.address().port}`);
    expect(await tab.evaluate("localStorage.length + document.cookie")).toBe("0");
    expect(JSON.stringify(received)).not.toContain(link.searchParams.get("token"));
    await tab.getByRole("link").click();
    await tab.getByRole("heading", { name: "a private task" }).waitFor();
  } finally {
    neighbour.close().closeAllConnections();
    await stranger.context().close();
  }
});

test("no grant lets a run reach the inspector", async () => {
  const { results } = await play({
    grants: { network: [`localhost:${link.port}`] },
    turns: [
      plan(),
      bash(`curl -sf -m 20 -o /dev/null localhost:${link.port}/assets/icon.svg || echo unreachable`),
      giveUp,
    ],
  });
  expect(results[1].stdout).toBe("unreachable\n");
});
