// Judges what a fault test left behind. It uses none of Drover's code: only SQL, S3 and /proc.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { paginateListObjectsV2 } from "@aws-sdk/client-s3";
import pg from "pg";
import { listProcesses } from "../support/sandbox.ts";
import { type Cluster, pidsOf } from "./cluster.ts";
import { type Acknowledged, STATE } from "./workload.ts";

const sha256 = (content) => createHash("sha256").update(content).digest("hex");

export type Snapshot = Awaited<ReturnType<typeof readEverything>>;

export async function readEverything({ databaseUrl, s3 }: Cluster) {
  const database = new pg.Client({ connectionString: databaseUrl });
  await database.connect();
  await database.query(`set drover.tenant = '${STATE.tenant}'; set drover.scope = '${STATE.scope}'`);
  const all = async (table) => (await database.query(`select * from drover.${table}`)).rows;
  const [runs, steps, links] = [await all("runs"), await all("steps order by seq"), await all("links")];
  const log = await all("state_log where version is not null order by position");
  const blobs = new Map<string, Buffer>((await all("blobs")).map(({ hash, content }) => [hash, content]));
  await database.end();
  for await (const { Contents = [] } of paginateListObjectsV2({ client: s3.client }, { Bucket: s3.bucket })) {
    for (const { Key } of Contents) {
      const hash = /[\da-f]{2}\/[\da-f]{62}/.exec(Key)?.[0].replace("/", "");
      if (blobs.get(hash) !== null) continue;
      const { Body } = await s3.client.getObject({ Bucket: s3.bucket, Key });
      blobs.set(hash, Buffer.from(await Body.transformToByteArray()));
    }
  }
  return { runs, steps, links, log, blobs };
}

export interface Observed {
  acknowledged: Acknowledged;
  cancelled: Set<string>;
  /** The path of every request that reached the outside server. */
  posts: string[];
}

export function problemsIn(snapshot: Snapshot, observed: Observed): string[] {
  const store = new Reader(snapshot);
  const checks = [unendedRuns, brokenChains, wrongFiles, lostWork, repeatedActions, wrongState];
  return checks.flatMap((check) => {
    try {
      return [...check(store, observed)];
    } catch (error) {
      return error.message;
    }
  });
}

class Reader {
  readonly #intact = new Set<string>();
  readonly #links;

  constructor(readonly snapshot: Snapshot) {
    this.#links = new Map(snapshot.links.map((link) => [link.hash, link]));
  }

  bytes(hash: string) {
    const content = this.snapshot.blobs.get(hash);
    if (!content || sha256(content) !== hash) throw new Error(`Blob ${hash} is lost or damaged.`);
    return content;
  }

  json(hash: string) {
    return JSON.parse(this.bytes(hash).toString());
  }

  /** Those that a run took itself. */
  ownSteps(id: string) {
    return this.snapshot.steps.filter(({ run_id }) => run_id === id);
  }

  /** With those that it shares with its ancestors. */
  chain({ id, spec }) {
    const { ancestors } = this.json(spec);
    const shared = ancestors.flatMap(({ runId, upToSeq }) => this.ownSteps(runId).filter(({ seq }) => seq <= upToSeq));
    return [...shared, ...this.ownSteps(id)];
  }

  toolSteps() {
    return this.snapshot.steps
      .filter(({ kind }) => kind === "tool")
      .map((step) => ({ ...step, ...this.json(step.intent), outcome: this.json(step.outcome) }));
  }

  walkTree(hash: string) {
    if (this.#intact.has(hash)) return;
    for (const entry of this.json(hash)) {
      if (entry.type === "directory") this.walkTree(entry.hash);
      else if (entry.type === "file" && !this.#intact.has(entry.hash)) this.bytes(entry.hash);
      this.#intact.add(entry.hash);
    }
    this.#intact.add(hash);
  }

  walkTranscript(last: string | null) {
    for (let hash = last; hash !== null && !this.#intact.has(hash); hash = this.#links.get(hash).previous) {
      if (!this.#links.has(hash)) throw new Error(`Link ${hash} of a transcript is lost.`);
      this.bytes(this.#links.get(hash).item);
      this.#intact.add(hash);
    }
  }

  journal(tree: string) {
    const child = (hash, wanted) => this.json(hash).find(({ name }) => name === wanted).hash;
    return this.bytes(child(child(tree, "workspace"), "journal")).toString();
  }
}

function* unendedRuns(store: Reader, { cancelled }: Observed) {
  for (const { id, status } of store.snapshot.runs) {
    if (status === "verified" || (status === "cancelled" && cancelled.has(id))) continue;
    const { pause, ending } = store.json(store.ownSteps(id).at(-1).state);
    yield `Run ${id} is ${status}. ${pause ?? ending?.summary ?? ""}`;
  }
}

function* brokenChains(store: Reader) {
  for (const run of store.snapshot.runs) {
    const chain = store.chain(run);
    if (chain.length !== run.head + 1) yield `Run ${run.id} has ${chain.length} steps, and its head is ${run.head}.`;
    for (const [index, { hash, intent, kind, outcome, parent, seq, state, tree }] of chain.entries()) {
      const isLinked = seq === index && parent === (chain[index - 1]?.hash ?? null);
      const isTrue = hash === sha256(JSON.stringify({ intent, kind, outcome, parent, seq, state, tree }));
      if (!isLinked || !isTrue) yield `The chain of ${run.id} is broken at step ${index}.`;
      for (const record of [intent, outcome]) store.bytes(record);
      store.walkTranscript(store.json(state).transcript);
      store.walkTree(tree);
    }
  }
}

/** Each command adds one line to the journal. A lost write leaves it out, and a retry on dirty files adds it twice. */
function* wrongFiles(store: Reader) {
  for (const run of store.snapshot.runs) {
    const chain = store.chain(run);
    for (const { seq, kind, intent, outcome, tree } of store.ownSteps(run.id).filter((step) => step.seq > 0)) {
      const { to, args } = store.json(intent);
      const before = store.journal(chain[kind === "revert" ? to : seq - 1].tree);
      const line = kind === "tool" && /echo (t\d+)/.exec(args?.command)?.[1];
      const { exitCode, text } = store.json(outcome);
      // One that the full disk stopped may have got that far, or not.
      const allowed = !line || exitCode === undefined ? [""] : exitCode === 0 ? [`${line}\n`] : ["", `${line}\n`];
      if (!allowed.some((added) => store.journal(tree) === before + added))
        yield `Step ${seq} of ${run.id}, a ${kind}, has the wrong journal. ${text ?? ""}`;
    }
  }
}

function* lostWork(store: Reader, { acknowledged }: Observed) {
  const { runs, steps } = store.snapshot;
  for (const id of acknowledged.runs) if (!runs.some((run) => run.id === id)) yield `Run ${id} is lost.`;
  const stored = new Set(steps.map(({ run_id, seq, hash }) => `${run_id}@${seq} ${hash}`));
  for (const { run, seq, hash } of acknowledged.steps) {
    if (!stored.delete(`${run}@${seq} ${hash}`)) yield `Step ${seq} of ${run} is lost, or was announced twice.`;
  }
  // One that was queued when its run ended is an ignored step.
  const steers = steps
    .filter(({ kind, intent }) => kind === "steer" || (kind === "ignored" && store.json(intent).text))
    .map((step) => step.run_id + store.json(step.intent).text);
  if (new Set(steers).size < steers.length) yield "A steer was taken twice.";
  for (const { run, text } of acknowledged.steers) if (!steers.includes(run + text)) yield `${run} lost "${text}"`;
}

/** A fork or a revert may rightly take an action again, but then as a step of its own. */
function* repeatedActions(store: Reader, { posts }: Observed) {
  const actions = store.toolSteps().flatMap((step) => {
    const path = /localhost:\d+(\/t\d+)/.exec(step.args?.command)?.[1];
    return path ? { path, ...step } : [];
  });
  for (const path of new Set([...posts, ...actions.map((action) => action.path)])) {
    const steps = actions.filter((action) => action.path === path);
    const received = posts.filter((post) => post === path).length;
    const succeeded = steps.filter(({ outcome }) => outcome.exitCode === 0).length;
    if (received > steps.length || received < succeeded)
      yield `${path} arrived ${received} times, for ${steps.length} steps of which ${succeeded} succeeded.`;
    for (const [index, { run_id, seq }] of steps.entries()) {
      const previous = steps.slice(0, index).findLast((step) => step.run_id === run_id);
      const between = previous && store.ownSteps(run_id).filter((step) => step.seq > previous.seq && step.seq < seq);
      if (between?.every(({ kind }) => kind !== "revert")) yield `${run_id} sent ${path} twice with no revert between.`;
    }
  }
}

function* wrongState(store: Reader, { acknowledged }: Observed) {
  const { log } = store.snapshot;
  const counts = log.filter(({ key }) => key === "byOwner").map(({ value }) => Number(value));
  if (counts.length !== acknowledged.increments || counts.some((count, index) => count !== index + 1))
    yield `The owner added 1 to a counter ${acknowledged.increments} times, and it went ${counts.join(" ")}.`;
  const written = log.filter(({ run, operation }) => run && operation === "increment");
  const unmatched = written.map(({ run, seq }) => `${run}@${seq}`);
  for (const { run_id, seq, tool, outcome } of store.toolSteps()) {
    if (tool !== "state_update" || outcome.isError) continue;
    const index = unmatched.indexOf(`${run_id}@${seq}`);
    if (index === -1) yield `The write of step ${seq} of ${run_id} is not in the log.`;
    else unmatched.splice(index, 1);
  }
  for (const step of unmatched) yield `The log has a write of ${step} that no step made.`;
}

/** With no run going there should be the servers, this test, and the workers, each with a launcher and its one spare child. */
export function leftovers(): string[] {
  const processes = listProcesses().filter(({ state }) => state !== "Z");
  const [workers, postgres] = [pidsOf("worker"), pidsOf("postgres")];
  const servers = [...workers, ...postgres, ...pidsOf("temporal"), process.pid, process.ppid];
  const firstChildOf = (parent) =>
    processes.find((each) => each.parent === parent && /^[^\0]*launcher/.test(each.argv));
  const launchers = workers.map((worker) => firstChildOf(worker)?.pid);
  const spares = launchers.map((launcher) => firstChildOf(launcher)?.pid);
  const isExpected = ({ pid, parent, argv }) =>
    [...servers, ...launchers, ...spares].includes(pid) ||
    [...postgres, process.pid].includes(parent) ||
    /supervisor\.js/.test(argv);
  const overlays = (pid) => readFileSync(`/proc/${pid}/mountinfo`, "utf8").split(" - overlay ").length;
  const hasMount = ({ pid }) => {
    try {
      return overlays(pid) > overlays("self");
    } catch {
      return false;
    }
  };
  const name = ({ pid, argv }) => `${pid} (${argv.replaceAll("\0", " ").trim()})`;
  return [
    ...processes.filter((each) => !isExpected(each)).map((each) => `Process ${name(each)} is left.`),
    ...processes.filter(hasMount).map((each) => `Process ${name(each)} still has a workspace mounted.`),
    ...(workers.length === 2 && postgres.length === 1 ? [] : ["A worker or Postgres is missing, or runs twice."]),
  ];
}
