import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { carry } from "../../store/shared-state/branches.ts";
import { appendEntries, layersOf, liveView, readSnapshot } from "../../store/shared-state/log.ts";
import { defineScope } from "../../store/shared-state/scopes.ts";
import { undoWrites } from "../../store/shared-state/travel.ts";
import { Writer } from "../../store/shared-state/writer.ts";
import { openSharedStore } from "../support/shared-stack.ts";

// Random histories, played against Postgres and against a model that copies whole worksheets.

const SEED = Number(process.env.DROVER_TEST_SEED ?? 7);
const write = ["ann", "bob"];
const FIELDS = { plain: { write }, secret: { write, sensitive: true }, brief: { write, ttl: "1ms" } };
const KEYS = Object.keys(FIELDS);
const HOUR_MS = 3_600_000;

let store;
beforeAll(async () => (store = await openSharedStore()));
afterAll(() => store.database.close());

const common = {
  branch: fc.nat(3),
  who: fc.constantFrom(...write),
  key: fc.constantFrom("plain", ...KEYS),
  n: fc.nat(5),
};
const command = (type, more = {}) => fc.record({ type: fc.constant(type), ...common, ...more });
const COMMANDS = fc.array(
  fc.oneof(
    { weight: 4, arbitrary: command("set", { guard: fc.constantFrom("none", "current", "stale") }) },
    { weight: 2, arbitrary: command("increment") },
    { weight: 2, arbitrary: command("revert") },
    command("lease", { isBrief: fc.boolean() }),
    command("release"),
    command("fork"),
    command("apply"),
  ),
  { minLength: 20, maxLength: 40 },
);

/** One branch: the real one, and what the model expects of it. */
class Branch {
  /** Its own writes, each with the value that it replaced. */
  writes = [];
  tokens = { ann: {}, bob: {} };

  constructor(view, cells, base) {
    Object.assign(this, { view, cells, base });
    // One each, so that each one's memory goes stale.
    this.writers = { ann: new Writer(store, view), bob: new Writer(store, view) };
  }

  record(who, key, value, time, op = "set") {
    const cell = this.cells[key];
    this.writes.push({ who, key, time, before: cell.value });
    Object.assign(cell, { value: key === "brief" ? undefined : value, version: cell.version + 1, op, who });
  }

  leaseRefusal(who, key) {
    const [token, { held }] = [this.tokens[who][key], this.cells[key]];
    if (token !== undefined) return token === held ? undefined : "lease_lost";
    return held === undefined ? undefined : "leased";
  }

  /** Resolves with the reason of the refusal, if there is one. */
  attempt(who, change) {
    const changes = [{ ...change, token: this.tokens[who][change.key] }];
    return this.writers[who].write({ actor: actorOf(who), changes }).then(
      () => undefined,
      (error) => error.reason ?? Promise.reject(error),
    );
  }
}

const actorOf = (who) => ({ actor: who, role: who, run: who });

const PLAY = {
  async set({ branch, time }, { who, key, n, guard }) {
    const { version } = branch.cells[key];
    const ifVersion = { current: version, stale: version + 1 }[guard];
    const expected = branch.leaseRefusal(who, key) ?? (guard === "stale" ? "conflict" : undefined);
    expect(await branch.attempt(who, { key, op: "set", value: n, ifVersion })).toBe(expected);
    if (!expected) branch.record(who, key, n, time);
  },

  async increment({ branch, time }, { who, key, n }) {
    const expected = branch.leaseRefusal(who, key);
    expect(await branch.attempt(who, { key, op: "increment", value: n })).toBe(expected);
    if (!expected) branch.record(who, key, (branch.cells[key].value ?? 0) + n, time, "increment");
  },

  async lease({ branch }, { who, key, isBrief }) {
    const cell = branch.cells[key];
    const expected = cell.held !== undefined && cell.held !== branch.tokens[who][key] ? "leased" : undefined;
    expect(await branch.attempt(who, { key, op: "lease", durationMs: isBrief ? 1 : HOUR_MS })).toBe(expected);
    if (expected) return;
    branch.tokens[who][key] = cell.held ?? ++cell.lastToken;
    cell.held = isBrief ? undefined : cell.lastToken;
  },

  async release({ branch }, { who, key }) {
    const expected = branch.cells[key].held === undefined ? undefined : branch.leaseRefusal(who, key);
    expect(await branch.attempt(who, { key, op: "release" })).toBe(expected);
    if (!expected) branch.cells[key].held = undefined;
    delete branch.tokens[who][key];
  },

  async revert({ branch, time, moments }, { who, n }) {
    const since = Math.max(time - 2 * n, 0);
    const undo = await undoWrites(store, branch.view, {
      actor: actorOf(who),
      after: moments[since].position,
      tokens: branch.tokens[who],
    });
    await appendEntries(store.database, branch.view, undo);
    const conflicts = KEYS.filter((key) => {
      const later = branch.writes.filter((each) => each.key === key && each.time >= since);
      const { held } = branch.cells[key];
      let oldest;
      while (later.at(-1)?.who === who && (held === undefined || held === branch.tokens[who][key]))
        oldest = later.pop();
      if (oldest) branch.record(who, key, oldest.before, time);
      return later.some((each) => each.who === who);
    });
    expect(undo.conflicts.sort()).toEqual(conflicts.sort());
  },

  fork({ branch, branches, time, moments }, { n }) {
    const { position, cells } = moments[Math.max(time - n, branch.bornAt ?? 0)];
    const view = { ...branch.view, branch: `fork-${time}`, base: layersOf({ ...branch.view, upTo: position }) };
    const then = cells[branches.indexOf(branch)];
    branches.push(
      Object.assign(new Branch(view, structuredClone(then), structuredClone(branch.origin ?? then)), {
        bornAt: time + 1,
        origin: branch.origin ?? then,
      }),
    );
  },

  async apply({ branch, branches: [live], time }) {
    if (branch === live) return;
    const who = branch.view.branch;
    const transfer = await carry(store, {
      from: branch.view,
      into: live.view,
      actor: actorOf(who),
      operation: "apply",
    });
    const differs = (a, b, key) => a[key].value !== b[key].value;
    const changed = KEYS.filter(
      (key) => differs(branch.cells, branch.base, key) && differs(branch.cells, live.cells, key),
    );
    const isAddedTwice = (key) => {
      const [ours, theirs] = [branch.cells[key], live.cells[key]];
      const isAnother = theirs.op === "apply" && !layersOf(branch.view).some((layer) => layer.branch === theirs.who);
      return (
        ours.op === "increment" && (theirs.op === "increment" || isAnother) && differs(branch.cells, branch.base, key)
      );
    };
    const conflicts = KEYS.filter((key) =>
      changed.includes(key)
        ? differs(live.cells, branch.base, key) || live.cells[key].held !== undefined
        : isAddedTwice(key),
    );
    expect(transfer.conflicts).toEqual(conflicts);
    if (conflicts.length > 0) return;
    await appendEntries(store.database, live.view, transfer);
    for (const key of changed) live.record(who, key, (branch.base[key].value = branch.cells[key].value), time, "apply");
  },
};

async function expectAsModelled({ view, cells }) {
  for (const key of KEYS) {
    const { value, version } = await new Writer(store, view).read(actorOf("ann"), key);
    expect({ key, value, version }).toEqual({ key, value: cells[key].value ?? null, version: cells[key].version });
  }
}

test("writes, leases, expiry, forks, applies and reverts do what a simple model does", async () => {
  const property = fc.asyncProperty(COMMANDS, async (commands) => {
    const view = liveView({ tenant: "model", scope: randomUUID() });
    await defineScope(store, view, { fields: FIELDS }, { actor: "test", role: null });
    const branches = [new Branch(view, Object.fromEntries(KEYS.map((key) => [key, { version: 0, lastToken: 0 }])))];
    const moments = [];
    for (const [time, each] of commands.entries()) {
      const { position } = await readSnapshot(store.database, view);
      moments.push({ position, cells: branches.map(({ cells }) => structuredClone(cells)) });
      const branch = branches[each.branch] ?? branches[0];
      await PLAY[each.type]({ branch, branches, time, moments }, each);
      // Whatever lasts a millisecond is over by the next command.
      await sleep(3);
      await expectAsModelled(branch);
    }
    for (const branch of branches) await expectAsModelled(branch);
  });
  await fc.assert(property, { seed: SEED, numRuns: 20, endOnFailure: true });
});
