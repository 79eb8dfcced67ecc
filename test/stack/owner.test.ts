// Only the owner steers the shared stack. owner.slow.ts has the cases that need a stack of their own.
import { once } from "node:events";
import { createServer } from "node:http";
import { readState } from "../../client/stack/state.ts";
import { inspectorOrigin, readOwnPorts } from "../../store/settings/addresses.ts";
import { useBrowser } from "../support/browser.ts";
import { held, plan, stepsOf, useDrover, wrapUp } from "../support/drover.ts";
import { expectClosedToSecondUser, knock, portOf, temporalCli, withSecondUser } from "../support/second-user.ts";
import { sharedEnv } from "../support/shared-stack.ts";
import { signalFromUi } from "../support/temporal-ui.ts";

const home = sharedEnv.DROVER_HOME;
const { start } = useDrover();
const newPage = useBrowser(["--host-resolver-rules=MAP rebound.test 127.0.0.1"]);
let run, hold;

beforeAll(async () => {
  ({ run } = await start({ turns: [[plan(), ...wrapUp]], approve: ["plan", "write_file"] }));
  hold = await held(run);
});

withSecondUser(() => {
  test("a second user gets nothing from any port, and cannot approve", () => expectClosedToSecondUser(home, run));
});

test("of the ports that speak HTTP, the owner's programs reach only the UI's front and the inspector", async () => {
  const ports = readOwnPorts(home);
  const answers = await Promise.all(ports.map(async (port) => [port, await knock(port)]));
  expect(Object.fromEntries(answers.filter(([, answer]) => typeof answer === "number"))).toEqual({
    [portOf(readState(home).temporal.ui)]: 200,
    [portOf(inspectorOrigin(home))]: 401,
  });
});

test("a web page can neither read nor signal, across sites or under a name that it has rebound", async () => {
  const page = await newPage();
  const { ui } = readState(home).temporal;
  await page.goto(`${ui}/api/v1/settings`);
  const { origin } = new URL(page.url());
  const workflow = `/api/v1/namespaces/default/workflows/${run.id}`;
  const origins = readOwnPorts(home).map((port) => `http://127.0.0.1:${port}`);

  const site = createServer((_, response) => response.setHeader("content-type", "text/html").end("<p>A page"));
  await once(site.listen(0, "127.0.0.1"), "listening");
  const statuses = new Set();
  page.on("response", (response) => response.url().includes(workflow) && statuses.add(response.status()));
  try {
    for (const host of ["rebound.test", "127.0.0.1"]) {
      await page.goto(`http://${host}:${site.address().port}`);
      const read = await page.evaluate(
        (urls) =>
          Promise.all(
            urls.map(async (url) => {
              await fetch(`${url}/signal/approve`, { method: "POST", mode: "no-cors", body: "{}" }).catch(() => {});
              return fetch(url).then(
                (response) => response.text(),
                () => "",
              );
            }),
          ),
        [origin, ...origins].map((each) => each + workflow),
      );
      expect(read.join("")).toBe("");
    }
  } finally {
    site.close();
  }
  for (const each of origins) {
    const tab = await page.context().newPage();
    const response = await tab.goto(each.replace("127.0.0.1", "rebound.test") + workflow).catch(() => undefined);
    if (response) statuses.add(response.status());
    await tab.close();
  }
  expect([...statuses]).toEqual([403]);
  expect((await run.info()).pending).toEqual(hold);
});

test("the owner approves from Temporal's CLI, and from its UI", async () => {
  await temporalCli(home, ["workflow", "signal", "--workflow-id", run.id, "--name", "approve"]);
  await held(run, hold);
  await signalFromUi(await newPage({ reducedMotion: "reduce" }), run.temporalUrl, "approve");
  expect((await run.result()).status).toBe("self_checked");
  expect((await stepsOf(run)).filter(({ kind }) => kind === "ignored")).toEqual([]);
});
