import { delimiter } from "node:path";
import { obtainProgram, postgresSpec } from "../../client/stack/programs/find.ts";
import { readSettings } from "../../store/settings/settings.ts";
import {
  answersOf,
  bash,
  finish,
  giveUp,
  hold,
  plan,
  prove,
  script,
  seqOf,
  shell,
  useDrover,
  wrapUp,
  write,
} from "../support/drover.ts";
import { sharedEnv } from "../support/shared-stack.ts";

const postgres = await obtainProgram(postgresSpec(readSettings(sharedEnv)), { onProgress() {} });
const { start, play } = useDrover({ PATH: `${postgres.bin}${delimiter}${process.env.PATH}` });

/** A dev server: it is slow to listen, and serves what its file watcher last saw. */
const SERVER = `
  const fs = require("fs");
  let page = fs.readFileSync("site/page", "utf8");
  fs.watch("site", () => (page = fs.readFileSync("site/page", "utf8")));
  const server = require("http").createServer((_, response) => (console.log("served", page), response.end(page)));
  setTimeout(() => server.listen(8080, "127.0.0.1"), 400);`;
const GET = "exec 3<>/dev/tcp/127.0.0.1/8080; printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; tail -n 1 <&3";
const files = { "server.js": SERVER, "site/page": "one" };
const call = (tool, args) => ({ tool, args });
const web = (command = "node server.js") => call("start_service", { name: "web", command, port: 8080 });

test.concurrent(
  "a service is ready when it answers, sees edits live, has logs and serves the plan's checks",
  async () => {
    const { info, results } = await play({
      files,
      turns: [
        [plan(`${GET} | grep two`), web(), bash(GET), write("site/page", "two")],
        [bash(`until (${GET}) | grep two; do sleep 0.05; done`, 30), call("service_logs", { name: "web" }), prove],
        finish(),
      ],
    });
    expect(results[2].text).toBe("Exit code 0.\none");
    expect(results[4].text).toBe("Exit code 0.\ntwo");
    expect(results[5].text).toMatch(/served one.*served two/s);
    expect(info.status).toBe("self_checked");
  },
);

test.concurrent("a service that cannot start, or was stopped, is reported as such", async () => {
  const cases = [
    [web("echo no config >&2; exit 2"), /exited with code 2.*no config/s],
    [web(), /is running/],
    [call("start_service", { name: "twin", command: "node server.js", port: 8080 }), /port 8080/],
    [call("stop_service", { name: "web" }), /stopped/],
    [bash(GET), /refused/],
    [call("stop_service", { name: "web" }), /no service named web/],
    [call("stop_service", { name: "owners" }), /belongs to the task/],
  ];
  const services = [{ name: "owners", command: "sleep 900", ready: "true" }];
  const { results } = await play({ files, services, turns: [[...cases.map(([each]) => each), giveUp]] });
  expect(results.slice(0, -1).map(({ text }) => text)).toEqual(cases.map(([, text]) => expect.stringMatching(text)));
});

test.concurrent(
  "forks and reverts bring it back on that step's files and the same port, and it ends with the run",
  async () => {
    const [child, held] = [hold(), hold()];
    const server = web(`setsid bash -c '${child.command}' & exec node server.js`);
    const { run } = await play({
      files,
      turns: [
        [plan(), server],
        [write("site/page", "two"), ...wrapUp],
      ],
    });
    await child.gone();

    const model = script([[bash(`${held.command}; ${GET}`), giveUp]]);
    const [early] = await run.fork({ at: await seqOf(run, "start_service"), model, steer: "Look." });
    const [late] = await run.fork({ model, steer: "Look." });
    await Promise.all([held.reached(2), child.reached(2)]);
    expect(child.pids()).toHaveLength(2);
    await held.release(2);
    await Promise.all([early.result(), late.result()]);
    expect((await answersOf(early)).at(-2)).toMatch(/^Exit code 0.\none\n.*empty memory: web/);
    expect((await answersOf(late)).at(-2)).toMatch(/^Exit code 0.\ntwo\n/);

    await late.revert(await seqOf(run, "start_service"));
    await late.resume();
    await held.release();
    await late.result();
    expect((await answersOf(late)).at(-2)).toMatch(/^Exit code 0.\none\n.*empty memory: web/);
    await child.gone();
  },
);

test.concurrent("a cancel ends the run's services", async () => {
  const [service, held] = [hold(), hold()];
  const { run } = await start({ services: [{ name: "idle", command: service.command }], turns: [bash(held.command)] });
  await Promise.all([held.reached(), service.reached()]);
  expect(service.pids()).toHaveLength(1);
  await run.cancel();
  await service.gone();
});

describe("a task's own Postgres", () => {
  const sql = (query) => `psql -h 127.0.0.1 -U app -d postgres -Atc "${query}"`;
  const task = {
    setup: ["initdb --no-sync --auth trust -U app ~/db"],
    services: [
      { name: "db", command: "exec postgres -D ~/db -k /tmp", port: 5432, ready: "pg_isready -h 127.0.0.1 -U app" },
    ],
  };

  test.concurrent("is there for the agent and the checks, and its data goes with the step", async () => {
    const migration = sql("$(cat migration.sql)");
    const check = `${migration}; ${sql("select count(*) from users")} | grep -x 1`;
    const migrate = [write("migration.sql", "create table if not exists users as select 1 as id"), bash(migration)];
    const { run, info, results } = await play({
      ...task,
      checks: [check],
      turns: [bash(sql("select 6 * 7")), plan(check), migrate, [prove, finish()]],
    });
    expect(results[0].text).toBe("Exit code 0.\n42");
    expect(info.status).toBe("verified");
    expect((await run.changes()).files.map(({ path }) => path)).toEqual(["migration.sql"]);
    const tables = sql("select count(*) from pg_tables where tablename = 'users'");
    expect(await shell(run, tables, await seqOf(run, "commit_plan"))).toBe("0\n");
    expect(await shell(run, tables)).toBe("1\n");
  });
});
