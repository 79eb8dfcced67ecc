import { createHash } from "node:crypto";
import { paginateListObjectsV2 } from "@aws-sdk/client-s3";
import pg from "pg";
import type { Cluster } from "../cluster.ts";
import { STATE } from "../programs.ts";

export const sha256 = (content) => createHash("sha256").update(content).digest("hex");

/** Names a step, as the idempotency key of its call does. */
export const keyOf = ({ run, seq }: { run: string; seq: number }) => `${run}@${seq}`;

/** A row of `steps` with its records read. The `row` has their hashes. */
export type Step = Snapshot["steps"][number];

export type Snapshot = Awaited<ReturnType<typeof readEverything>>;

export async function readEverything({ databaseUrl, s3 }: Cluster) {
  const database = new pg.Client({ connectionString: databaseUrl });
  await database.connect();
  await database.query(`set drover.tenant = '${STATE.tenant}'; set drover.scope = '${STATE.scope}'`);
  const all = async (table) => (await database.query(`select * from drover.${table}`)).rows;
  const [runs, steps, links] = [await all("runs"), await all("steps order by seq"), await all("links")];
  const [queue, intents] = [await all("queue"), await all("intents")];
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
  return { runs, steps, links, queue, intents, log, blobs };
}

export class Reader {
  readonly #intact = new Set<string>();
  readonly #parsed = new Map();
  readonly #own = new Map<string, Step[]>();
  readonly #links;
  readonly steps: Step[];
  /** Each with its spec read. */
  readonly runs;

  constructor(readonly snapshot: Snapshot) {
    this.#links = new Map(snapshot.links.map((link) => [link.hash, link]));
    this.runs = new Map(snapshot.runs.map((run) => [run.id, { ...run, ...this.json(run.spec) }]));
    this.steps = snapshot.steps.map((row) => ({
      ...row,
      row,
      key: keyOf({ run: row.run_id, seq: row.seq }),
      intent: this.json(row.intent),
      outcome: this.json(row.outcome),
      state: this.json(row.state),
    }));
    for (const step of this.steps) this.#own.set(step.run_id, [...this.ownSteps(step.run_id), step]);
  }

  bytes(hash: string) {
    const content = this.snapshot.blobs.get(hash);
    if (!content || sha256(content) !== hash) throw new Error(`Blob ${hash} is lost or damaged.`);
    return content;
  }

  json(hash: string) {
    if (!this.#parsed.has(hash)) this.#parsed.set(hash, JSON.parse(this.bytes(hash).toString()));
    return this.#parsed.get(hash);
  }

  /** Those that a run took itself. */
  ownSteps(id: string) {
    return this.#own.get(id) ?? [];
  }

  /** With those that it shares with its ancestors. */
  chain(id: string) {
    const { ancestors } = this.runs.get(id);
    const shared = ancestors.flatMap(({ runId, upToSeq }) => this.ownSteps(runId).filter(({ seq }) => seq <= upToSeq));
    return [...shared, ...this.ownSteps(id)];
  }

  calls(...tools: string[]) {
    return this.steps.filter(({ kind, intent }) => kind === "tool" && tools.includes(intent.tool));
  }

  /** All the steps of the sub-task that this step started, if it started one, and of those below it. */
  below({ intent, outcome }: Step): Step[] {
    const steps = intent.tool === "spawn" && this.runs.has(outcome.value) ? this.ownSteps(outcome.value) : [];
    return steps.flatMap((step) => [step, ...this.below(step)]);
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
