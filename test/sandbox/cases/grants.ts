import { readFileSync } from "node:fs";
import { join } from "node:path";
import { readState } from "../../../client/stack/state.ts";
import { bash, edit, giveUp, plan, read, seqOf, shell, stepsOf, wrapUp, write } from "../../support/drover.ts";
import { site } from "../../support/network.ts";
import { scratch } from "../../support/shared-stack.ts";

const denied = (grant: string) => ({ isError: true, text: expect.stringContaining(grant) });

/** The test's servers are on loopback, for which programs would skip the proxy that any other host needs. */
export const byProxy = (command: string) => bash(`unset no_proxy NO_PROXY; ${command}`);

/** What real runs must do on both back ends. */
export function describeGrants(play, home: string) {
  test("only granted paths can be written, and a denial names the grant", async () => {
    const { run, results } = await play({
      files: { "src/a": "old\n", "docs/b": "old\n", notes: "old\n" },
      grants: { write: ["src", "notes"] },
      turns: [
        plan(),
        [bash("echo new > src/a && echo new > notes && touch ~/x $TMPDIR/x"), bash("echo new > docs/b")],
        write("docs/b", "new\n"),
        bash("src/a"),
        giveUp,
      ],
    });
    expect(results.slice(1, -2)).toMatchObject([{ exitCode: 0 }, denied("grants.write"), denied("grants.write")]);
    expect(results.at(-2).text).toMatch(/src\/a: Permission denied$/);
    expect(await shell(run, "cat src/a notes docs/b")).toBe("new\nnew\nold\n");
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

  test("edit_file finds a path as read_file showed it", async () => {
    const workspace = scratch({ a: "" });
    const turns = [
      [
        plan(),
        bash("echo in $PWD/a > b"),
        edit("b", `in ${workspace}/a`, `${workspace}/b`),
        bash("cat $(cat b)"),
        giveUp,
      ],
    ];
    expect((await play({ workspace, turns })).results[3]).toMatchObject({ stdout: `${workspace}/b\n` });
  });

  test("setup has the network, the agent only once it has a plan, and going back lists what it sent", async () => {
    const server = await site();
    const post = (path: string) => `curl -sS -d x ${server.url}/${path}`;
    const { run, results } = await play({
      grants: { network: [server.host] },
      setup: [`curl -sS ${server.url}/setup`],
      turns: [
        [byProxy(post("early")), bash(post("early"))],
        plan(),
        byProxy(post("order")),
        bash(post("relayed")),
        giveUp,
      ],
    });
    expect(server.requests.map(({ url }) => url)).toEqual(["/setup", "/order", "/relayed"]);
    for (const { text } of results.slice(0, 2)) expect(text).toMatch(/plan/);
    expect(results[3]?.connections).toMatchObject([{ method: "POST", path: "/order", status: 200, isHarmless: false }]);
    expect(results[4]?.connections).toMatchObject([{ protocol: "tcp", port: server.port, isHarmless: false }]);

    const at = await seqOf(run, "commit_plan");
    const note = expect.stringMatching(new RegExp(`not undone: step ${await seqOf(run, "/order")},`));
    const [branch] = await run.fork({ at, turns: 0 });
    expect((await stepsOf(branch!))[at + 1]?.outcome).toEqual({ notes: expect.arrayContaining([note]) });
    expect((await run.revert(at)).outcome).toMatchObject({ isComplete: true, notes: expect.arrayContaining([note]) });
  });

  test("past each limit, the step fails, and the run and the worker go on", async () => {
    const limits = { processes: 20, memory: "100MB", disk: "5MB", output: "1MB" };
    // Each command is finite, so a limit that fails to hold costs the machine little.
    const commands = [
      "for i in $(seq 60); do sleep 20 & done; wait",
      `node -e 'const kept = Buffer.alloc(300e6, 1); setTimeout(() => kept, 20000)'`,
      "head -c 30000000 /dev/zero > big; sleep 20",
      "yes | head -c 30000000; sleep 20",
    ];
    const workerPid = () => readState(home)?.parts.worker?.pid;
    const before = workerPid();
    const { info, results } = await play({ limits, turns: [plan(), commands.map((command) => bash(command)), wrapUp] });
    expect(results.slice(1, 5)).toMatchObject(
      Object.keys(limits).map((name) => ({ ...denied(`limits.${name}`), timedOut: false })),
    );
    expect(info.status).toBe("self_checked");
    expect(workerPid()).toBe(before);
  });
}
