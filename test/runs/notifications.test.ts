import { randomUUID } from "node:crypto";
import { setImmediate } from "node:timers/promises";
import { Notifications } from "../../store/notifications.ts";
import { eventually } from "../support/drover.ts";
import { openSharedStore } from "../support/shared-stack.ts";

test("a listener that keeps losing its connection leaves none open, which would keep a program from exiting", async () => {
  const { database } = await openSharedStore();
  const name = randomUUID();
  const notifications = new Notifications(`${database.url}&application_name=${name}`);
  const backends = "from pg_stat_activity where application_name like $1 || ' %'";

  let isWatching = true;
  const watching = (async () => {
    for (; isWatching; await setImmediate()) (await notifications.subscribe("run"))[Symbol.dispose]();
  })();
  for (let round = 0; round < 10; round++) {
    const newest = `${backends} and query like 'listen%' and state = 'idle' order by backend_start desc limit 1`;
    await eventually(() =>
      database.run(`select pg_terminate_backend(pid, 5000) from (select pid ${newest}) newest`, [name]),
    );
  }
  isWatching = false;
  await watching;
  await notifications.close();

  const open = () => database.run(`select ${backends}`, [name]);
  await eventually(async () => (await open()) === 0, 10_000).catch(() => {});
  expect(await open()).toBe(0);
  await database.close();
});
