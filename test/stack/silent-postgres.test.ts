import { randomUUID } from "node:crypto";
import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { Database, isDatabaseUnavailable, withAdvisoryLock } from "../../store/database.ts";
import { Notifications, RUN_CHANNEL } from "../../store/notifications.ts";
import { eventually } from "../support/drover.ts";
import { startRelay } from "../support/relay.ts";
import { openSharedStore } from "../support/shared-stack.ts";

const PATIENCE_SECONDS = 3;
/** Longer than either end waits for a silent other. */
const LONG_SECONDS = 2 * PATIENCE_SECONDS;
const LOCK = "select pg_advisory_xact_lock(hashtextextended($1, 0))";

let direct: Database;
beforeAll(async () => (direct = (await openSharedStore()).database));
afterAll(() => direct.close());

async function relayed() {
  const relay = await startRelay(direct.url, { patienceSeconds: PATIENCE_SECONDS });
  const database = await Database.open(relay.url);
  return { relay, database, [Symbol.asyncDispose]: () => database.close().finally(relay[Symbol.dispose]) };
}

const outcomeOf = (work: Promise<unknown>) =>
  work.then(
    () => "done",
    (error) => (isDatabaseUnavailable(error) ? "unavailable" : error),
  );
const isRunning = (mark: string) =>
  direct.run("select from pg_stat_activity where state = 'active' and query like '%-- ' || $1", [mark]);

test.concurrent("when the server vanishes, a statement, a new connection and all who queue for one fail", async () => {
  await using via = await relayed();
  const mark = randomUUID();
  const inFlight = outcomeOf(via.database.run(`select pg_sleep(60) -- ${mark}`));
  await eventually(() => isRunning(mark));
  via.relay.vanish();
  // Ten at a time, these would take longer than a test may.
  const queued = Array.from({ length: 1000 }, () => outcomeOf(via.database.run("select")));
  const fresh = outcomeOf(Database.open(via.relay.url));
  expect(new Set(await Promise.all([inFlight, fresh, ...queued]))).toEqual(new Set(["unavailable"]));

  via.relay.mend();
  await eventually(async () => (await outcomeOf(via.database.run("select"))) === "done");
  await eventually(async () => (await isRunning(mark)) === 0, 30_000);
});

test.concurrent(
  "a dropped transaction fails while the server answers others, and its retry gets the lock",
  async () => {
    await using via = await relayed();
    const name = randomUUID();
    const dropped = via.database.transaction(async (queries) => {
      await queries.run(LOCK, [name]);
      via.relay.drop();
      await queries.run("select");
    });
    expect(await outcomeOf(dropped)).toBe("unavailable");
    expect(await via.database.run(LOCK, [name])).toBe(1);
  },
);

test.concurrent("the server frees the locks of a client that is never heard from again", async () => {
  await using via = await relayed();
  const [first, second] = [randomUUID(), randomUUID()];
  const held = withAdvisoryLock(via.relay.url, { name: first }, () =>
    via.database.transaction(async (queries) => {
      await queries.run(LOCK, [second]);
      via.relay.vanish();
      expect(await Promise.all([first, second].map((name) => direct.run(LOCK, [name])))).toEqual([1, 1]);
    }),
  );
  expect(await outcomeOf(held)).toBe("unavailable");
});

test.concurrent("a long statement, a long wait for a lock and their idle holders are not cut", async () => {
  await using via = await relayed();
  const [first, second] = [randomUUID(), randomUUID()];
  const waits: Promise<unknown>[] = [via.database.run("select pg_sleep($1)", [LONG_SECONDS])];
  await withAdvisoryLock(via.relay.url, { name: first }, async (holder) => {
    await via.database.transaction(async (queries) => {
      await queries.run(LOCK, [second]);
      waits.push(...[first, second].map((name) => via.database.run(LOCK, [name])));
      await sleep(LONG_SECONDS * 1000);
    });
    await holder.run("select");
  });
  expect(await Promise.all(waits)).toEqual([1, 1, 1]);
});

test.concurrent("an idle connection that was dropped leaves the pool before it is used", async () => {
  await using via = await relayed();
  const [pid] = await via.database.column(z.number(), "select pg_backend_pid()");
  via.relay.drop();
  await eventually(async () => (await direct.run("select from pg_stat_activity where pid = $1", [pid])) === 0);
  await sleep(PATIENCE_SECONDS * 1000);
  expect(await via.database.run("select")).toBe(1);
});

test.concurrent("a listener wakes its readers while it is deaf, listens again, and closes on a dead line", async () => {
  using relay = await startRelay(direct.url, { patienceSeconds: PATIENCE_SECONDS });
  const id = randomUUID();
  const notifications = new Notifications(relay.url);
  using changes = await notifications.subscribe(id);
  /** Only news that has come already ends a wait within one turn of the event loop. */
  const hears = async () => {
    await direct.run(`select pg_notify('${RUN_CHANNEL}', $1)`, [id]);
    await sleep(200);
    const woken = changes.changed().then(() => true);
    const isAtOnce = await Promise.race([woken, setImmediate(false)]);
    return (await woken) && isAtOnce;
  };
  await eventually(hears);
  relay.drop();
  await changes.changed();
  expect(await hears()).toBe(false);
  await eventually(hears);
  relay.drop();
  await notifications.close();
});
