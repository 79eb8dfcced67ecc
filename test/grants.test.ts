import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { layout } from "../client/stack/home.ts";
import { readState } from "../client/stack/state.ts";
import { bash, byTurn, cli, giveUp, KEYS, plan, read, script, shell, useDrover } from "./support/drover.ts";
import { useModelServers, wrapUp, write } from "./support/drover.ts";
import { site } from "./support/network.ts";
import { scratch, sharedEnv } from "./support/shared-stack.ts";
import { useTemporal } from "./support/temporal.ts";

const TOKEN = "tok-5f1c09be77a24d31";
const { play, start } = useDrover({ ...KEYS, SHOP_TOKEN: TOKEN, OTHER_TOKEN: "not-granted" });
const serve = useModelServers();
const temporal = useTemporal();

const denied = (grant: string) => ({ isError: true, text: expect.stringContaining(grant) });

test("only granted paths can be written, and a denial names the grant", async () => {
  const { run, results } = await play({
    files: { "src/a": "old\n", "docs/b": "old\n", notes: "old\n" },
    grants: { write: ["src", "notes"] },
    turns: [
      plan(),
      [bash("echo new > src/a && echo new > notes && touch ~/x $TMPDIR/x"), bash("echo new > docs/b")],
      write("docs/b", "new\n"),
      giveUp,
    ],
  });
  expect(results.slice(1, -1)).toMatchObject([{ exitCode: 0 }, denied("grants.write"), denied("grants.write")]);
  expect(await shell(run, "cat src/a notes docs/b")).toBe("new\nnew\nold\n");
});

test("--read-only leaves the workspace as it was", async () => {
  const model = script([plan(), bash("rm a; touch b"), giveUp]);
  const { stdout } = await cli(["--json", "run", "Look.", "--read-only", "--model", model], {
    cwd: scratch({ a: "" }),
  });
  expect((await cli(["exec", JSON.parse(stdout).id, "--", "ls"])).stdout).toBe("a");
});

test("a granted host path can be read and not written, and a denial names the grant", async () => {
  const [granted, other] = [join(scratch({ data: "open" }), "data"), join(scratch({ data: "closed" }), "data")];
  const { results } = await play({
    grants: { read: [granted] },
    turns: [plan(), [bash(`cat ${granted}`), bash(`echo x > ${granted}`), bash(`cat ${other}`), read(other)], giveUp],
  });
  expect(results.slice(1, -1)).toMatchObject([
    { stdout: "open" },
    { isError: true },
    denied("grants.read"),
    denied("grants.read"),
  ]);
  expect(readFileSync(granted, "utf8")).toBe("open");
});

test("a granted variable works, and its value is in no prompt, step, log or history", async () => {
  const shop = await site((request, response) => response.end(`You sent ${request.url}`));
  const echoing = { type: "command", run: 'echo "$SHOP_TOKEN"; test -f done' };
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

// Each command is finite, so a limit that fails to hold costs the machine little.
test.each([
  ["processes", 20, "for i in $(seq 60); do sleep 20 & done; wait"],
  ["memory", "100MB", `node -e 'const kept = Buffer.alloc(300e6, 1); setTimeout(() => kept, 20000)'`],
  ["disk", "5MB", "head -c 30000000 /dev/urandom > big; sleep 20"],
  ["output", "1MB", "yes | head -c 30000000; sleep 20"],
])("past the limit on %s, the step fails and the run goes on", async (name, limit, command) => {
  const workerPid = () => readState(sharedEnv.DROVER_HOME)?.parts.worker?.pid;
  const before = workerPid();
  const { info, results } = await play({ limits: { [name]: limit }, turns: [plan(), bash(command), wrapUp] });
  expect(results[1]).toMatchObject({ ...denied(`limits.${name}`), timedOut: false });
  expect(info.status).toBe("self_checked");
  expect(workerPid()).toBe(before);
});
