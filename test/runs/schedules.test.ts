import { randomUUID } from "node:crypto";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import {
  bash,
  byTurn,
  cli,
  cliJson,
  eventually,
  finish,
  hold,
  KEYS,
  script,
  shell,
  useDrover,
  useModelServers,
} from "../support/drover.ts";
import { repository, sh } from "../support/files.ts";
import { scratch } from "../support/shared-stack.ts";
import { useTemporal } from "../support/temporal.ts";

const { drover } = useDrover(KEYS);
const temporal = useTemporal();
const serve = useModelServers();
const schedules = async () => (await drover()).schedules();
const infoOf = async (name: string) => (await (await schedules()).list()).find((info) => info.name === name);
const NEVER = { cron: "0 0 1 1 *" };
const looking = () => ({ prompt: "Look.", model: script([finish()]) });

async function nextRun(name: string, previous?: { id: string }) {
  const id = await eventually(async () => [(await infoOf(name))?.lastRun].find((last) => last !== previous?.id));
  return (await drover()).get(id);
}

test.concurrent(
  "each firing takes a fresh snapshot of the folder, with the key that the schedule was given",
  async () => {
    const workspace = scratch({ note: "first" });
    const { turns: _, ...model } = (await serve(byTurn([finish()]))).task;
    await (await schedules()).create("often", { prompt: "Look.", ...model }, { every: "2s", workspace });
    const first = await nextRun("often");
    await (await schedules()).pause("often");
    expect(await infoOf("often")).toMatchObject({ isPaused: true, next: undefined });
    expect([(await first.result()).status, await shell(first, "cat note")]).toEqual(["unchanged", "first"]);

    writeFileSync(join(workspace, "note"), "second");
    await (await schedules()).resume("often");
    await eventually(async () => (await shell(await nextRun("often", first), "cat note")) === "second");
    await (await schedules()).delete("often");
    expect(await infoOf("often")).toBeUndefined();
  },
);

test.concurrent("a firing fetches a git ref, through the CLI", async () => {
  const origin = repository({ note: "main" });
  sh(
    origin,
    "git checkout -qb release && echo -n release > note && git commit -qam release && git checkout -q - && echo dirty > note",
  );
  const flags = ["--model", looking().model, "--git", origin, "--ref", "release", "--time-zone", "Asia/Tokyo"];
  const { next } = await cliJson(["schedule", "create", "nightly", "Look.", "--cron", "0 9 1 1 *", ...flags]);
  expect(next).toMatch(/-01-01T00:00:00/);
  await cli(["schedule", "trigger", "nightly"]);
  const run = await nextRun("nightly");
  expect([(await run.result()).status, await shell(run, "cat note; git status --short")]).toEqual([
    "unchanged",
    "release",
  ]);
  expect((await cli(["schedule", "list"])).stdout).toContain(`last run ${run.id}`);
});

test.concurrent("the overlap policy can cancel the run before", async () => {
  const busy = hold();
  const task = { prompt: "Wait.", model: script([bash(busy.command)]) };
  await (await schedules()).create("rival", task, { ...NEVER, overlap: "cancel", workspace: scratch() });
  await (await schedules()).trigger("rival");
  const first = await nextRun("rival");
  await busy.reached();
  await (await schedules()).trigger("rival");
  expect((await first.result()).status).toBe("cancelled");
  await (await nextRun("rival", first)).cancel();
});

test.concurrent("a firing that finds no folder says so", async () => {
  const workspace = scratch();
  await (await schedules()).create("lost", looking(), { ...NEVER, workspace });
  rmSync(workspace, { recursive: true });
  await (await schedules()).trigger("lost");
  expect(await eventually(async () => (await infoOf("lost"))?.lastProblem)).toMatch(/does not exist/);
  await expect((await schedules()).create("lost", looking(), { ...NEVER, workspace: scratch() })).rejects.toThrow(
    /already/,
  );
});

test.concurrent("a schedule that Temporal lacks, as after a restore, says so and can be deleted", async () => {
  await (await schedules()).create("restored", looking(), { ...NEVER, workspace: scratch() });
  await temporal.store().database.run("update drover.schedules set name = 'unknown' where name = 'restored'");
  await expect((await schedules()).trigger("unknown")).rejects.toThrow("`drover schedule resume` brings it back.");
  await (await schedules()).delete("unknown");
  expect(await infoOf("unknown")).toBeUndefined();
});

test.concurrent.each([
  [{ cron: "at three" }, /not a cron expression/],
  [{}, /either a cron expression or an interval/],
  [{ ...NEVER, timeZone: "Mars/Olympus" }, /expected a time zone/],
  [{ ...NEVER, git: "https://token@example.test/a.git" }, /credentials/],
  [{ ...NEVER, git: "--upload-pack=x" }, /must not start with -/],
])("%j is refused, and leaves nothing", async (options, message) => {
  const name = `bad-${randomUUID()}`;
  await expect((await schedules()).create(name, looking(), { workspace: scratch(), ...options })).rejects.toThrow(
    message,
  );
  expect(await infoOf(name)).toBeUndefined();
});
