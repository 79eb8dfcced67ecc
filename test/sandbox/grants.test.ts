import { randomUUID } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { layout } from "../../client/stack/home.ts";
import { INTERVENE_UPDATE } from "../../core/temporal/names.ts";
import {
  bash,
  byTurn,
  cli,
  giveUp,
  KEYS,
  plan,
  read,
  script,
  useDrover,
  useModelServers,
  wrapUp,
} from "../support/drover.ts";
import { site } from "../support/network.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";
import { useTemporal } from "../support/temporal.ts";
import { describeGrants } from "./cases/grants.ts";

const TOKEN = "tok-5f1c09be77a24d31";
const { play, start } = useDrover({ ...KEYS, SHOP_TOKEN: TOKEN, OTHER_TOKEN: "not-granted" });
const serve = useModelServers();
const temporal = useTemporal();

describeGrants(play, sharedEnv.DROVER_HOME);

test("--read-only leaves the workspace as it was", async () => {
  const model = script([plan(), bash("rm a; touch b"), giveUp]);
  const { stdout } = await cli(["--json", "run", "Look.", "--read-only", "--model", model], {
    cwd: scratch({ a: "" }),
  });
  expect((await cli(["exec", JSON.parse(stdout).id, "--", "ls"])).stdout).toBe("a");
});

test("a granted variable works, and its value is in no prompt, step, log or history", async () => {
  const shop = await site((request, response) => response.end(`You sent ${request.url}`));
  const echoing = { type: "command", run: 'echo "$SHOP_TOKEN"; curl -s ping.example/$SHOP_TOKEN; test -f done' };
  const model = await serve(
    byTurn([
      plan(echoing),
      [
        bash('env; echo "$SHOP_TOKEN" >&2; echo "$SHOP_TOKEN" > $TMPDIR/token; cp $TMPDIR/token token'),
        read("token"),
        bash(`rm token; curl -sS --noproxy "" ${shop.url}/$SHOP_TOKEN`),
        { tool: "start_service", args: { name: "loud", command: 'echo "$SHOP_TOKEN"; exit 1', port: 8080 } },
      ],
      wrapUp,
    ]),
  );
  const { run, info, steps } = await play({
    ...model.task,
    grants: { env: ["SHOP_TOKEN"], network: [shop.host] },
    setup: ['echo "$SHOP_TOKEN"'],
    checks: [echoing],
  });
  expect(info.status).toBe("verified");
  expect(shop.requests).toMatchObject([{ url: `/${TOKEN}` }]);

  const { logs } = layout(sharedEnv.DROVER_HOME);
  const places = {
    prompts: model.requests.map(({ raw }) => raw).join(),
    trace: JSON.stringify([steps, info]),
    logs: readdirSync(logs)
      .map((name) => readFileSync(join(logs, name), "utf8"))
      .join(),
    history: await temporal.historyText(run.id),
  };
  expect(places.prompts).toContain("SHOP_TOKEN=");
  expect(places.prompts).not.toContain("OTHER_TOKEN");
  expect(Object.entries(places).flatMap(([place, text]) => (text.includes(TOKEN) ? place : []))).toEqual([]);
});

test.each([
  [{ env: ["NOT_SET_ANYWHERE"] }, /NOT_SET_ANYWHERE/],
  [{ env: ["ANTHROPIC_API_KEY"] }, /Drover's own credentials/],
  [{ write: ["../elsewhere"] }, /grants\.write/],
  [{ read: ["relative"] }, /absolute path/],
  [{ network: ["localhost"] }, /needs a port/],
])("the grant %j is refused before the run starts", async (grants, message) => {
  await expect(start({ grants, turns: [giveUp] })).rejects.toThrow(message);
});

test("a path to read that does not exist fails the run before its first turn", async () => {
  const { info, results } = await play({ grants: { read: [join(scratch(), "typo")] }, turns: [giveUp] });
  expect([info.status, info.summary, results]).toEqual(["failed", expect.stringMatching(/grants.read .*typo/), []]);
});

test("a bad grant, or one that is only sent to Temporal, leaves a run as it was", async () => {
  const [run] = await (await play({ turns: [giveUp] })).run.fork({ turns: 0 });
  const { head } = await run.result();
  for (const [grants, message] of [
    [{}, /nothing to grant/],
    [{ write: ["."] }, /unknown field "write"/],
    [{ env: ["NOT_SET_ANYWHERE"] }, /NOT_SET_ANYWHERE/],
    [{ read: [join(scratch(), "typo")] }, /typo.*does not exist/],
    [{ read: ["/"] }, /the sandbox needs that place/],
  ])
    await expect(run.grant(grants)).rejects.toThrow(message);
  const args = [{ type: "grant", request: randomUUID(), grants: { network: ["example.com"] } }];
  expect((await temporal.workflow(run.id).executeUpdate(INTERVENE_UPDATE, { args })).refusal).toMatch(/owner/);
  expect((await run.info()).head).toBe(head);

  await run.grant({ network: ["example.com"] });
  expect(await run.info()).toMatchObject({ head: head + 1, status: "paused" });
});

test("--tolerate and --setup reach the task", async () => {
  const test = 'require("node:test")("broken", () => require("assert").fail());';
  const run = (...flags: string[]) =>
    cli(
      [
        "run",
        "Do it.",
        "--model",
        script([plan(), wrapUp]),
        "--setup",
        "cp suite a.test.js",
        "--check",
        "node --test",
        ...flags,
      ],
      {
        cwd: scratch({ suite: test }),
      },
    );
  const [named, mixed] = await Promise.all([
    run("--tolerate", "broken"),
    run("--tolerate", "failing", "--tolerate", "broken"),
  ]);
  expect(named).toMatchObject({ exitCode: 0, stdout: expect.stringContaining("1 failed (tolerated)") });
  expect(mixed).toMatchObject({ exitCode: 2, stderr: expect.stringContaining("not both") });
});
