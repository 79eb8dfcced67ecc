import { execa } from "execa";
import { latestCursor } from "../../store/trace/events.ts";
import { answersOf, bash, CLI, cli, finish, held, script, stepsOf, useDrover } from "../support/drover.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";
import { useTemporal } from "../support/temporal.ts";

const { drover, play, start } = useDrover();
const temporal = useTemporal();
const ask = (question) => ({ tool: "ask_owner", args: { question } });

test.concurrent("a question waits for an answer from the CLI, the SDK or a signal, and for no approval", async () => {
  const events = (await drover()).events({ after: await latestCursor(temporal.store()) });
  const turns = [[ask("One?"), ask("Two?"), ask("Three?"), ask("Four?"), bash("true")], finish()];
  const { run } = await start({ askOwner: true, approve: ["ask_owner", "bash"], turns });
  const first = await held(run);
  expect(first).toMatchObject({ reason: "question", intent: ask("One?") });
  for await (const event of events) {
    if (event.run !== run.id || !event.pending) continue;
    expect(event).toMatchObject({ status: "waiting", pending: first });
    break;
  }
  expect((await cli(["show", run.id])).stdout).toMatch(/The agent asks: One\?[^]*drover answer \S+ TEXT/);
  await expect(run.approve()).rejects.toThrow(/drover answer/);
  expect((await cli(["answer", run.id, "Tabs."])).exitCode).toBe(0);

  const second = await held(run, first);
  await expect(run.answer("Late.", { intent: first.id })).rejects.toThrow(/not held/);
  await run.answer("Spaces.", { by: "the team" });
  const third = await held(run, second);
  await temporal.workflow(run.id).signal("answer", "Both.");
  const fourth = await held(run, third);
  await run.deny();
  await held(run, fourth);
  await expect(run.answer("Yes.")).rejects.toThrow(/no question/);
  await run.approve();

  expect((await run.result()).status).toBe("unchanged");
  expect((await answersOf(run)).slice(0, 4)).toEqual([
    ...["Tabs.", "Spaces.", "Both."].map((text) => `The owner answers: ${text}`),
    expect.stringContaining("Decide for yourself"),
  ]);
  const answers = (await stepsOf(run)).filter(({ kind }) => kind === "answer");
  expect(answers[1].intent).toEqual({ intent: second.id, text: "Spaces.", by: "the team" });
});

test.concurrent.each([
  ["is not offered by default", {}, /no tool "ask_owner"/],
  ["is not held once the terminal has gone", { askOwner: "attached" }, /Nobody is here/],
  ["is given up at the limit", { askOwner: true, limits: { hold: "100ms" } }, /Nobody answered in time/],
])("with nobody there, a question %s", async (_, task, text) => {
  const { info, results } = await play({ ...task, turns: [ask("Well?"), finish()] });
  expect([info.status, results[0].text]).toEqual(["unchanged", expect.stringMatching(text)]);
});

test.concurrent("a terminal that starts a run is asked, and waited for only a while", async () => {
  const id = `asked-${process.pid}`;
  const args = ["run", "Ask.", "--id", id, "--model", script([ask("Which\none?"), finish()])];
  const terminal = execa(
    "python3",
    ["-c", "import pty, sys; pty.spawn(sys.argv[1:])", process.execPath, CLI, ...args],
    {
      cwd: scratch(),
      env: { ...sharedEnv, CI: "", NO_COLOR: "1" },
    },
  );
  await new Promise((resolve, reject) => {
    terminal.stdout.on("data", (chunk) => String(chunk).includes("Your answer") && resolve());
    terminal.then(({ stdout }) => reject(new Error(stdout)), reject);
  });
  const run = await (await drover()).get(id);
  expect(Date.parse((await held(run)).deadline)).toBeLessThanOrEqual(Date.now() + 600_000);
  terminal.stdin.write("The first.\n");
  expect((await terminal).stdout).toMatch(/The agent asks: Which\s+one\?[^]*answered by .*: The first\./);
  expect(await answersOf(run)).toEqual(["The owner answers: The first."]);
});
