// A checker that finds nothing proves nothing, unless it does find damage that is planted for it.
import type { Observed } from "../workload.ts";
import { type Check, problemsIn } from "./index.ts";
import { Reader, sha256, type Snapshot } from "./store.ts";

/** The kinds of damage that the check which is meant to find them has not. `problems` were there before. */
export function overlooked(snapshot: Snapshot, observed: Observed, problems: string[]): string[] {
  const { runs, steps, log, blobs } = snapshot;
  const { acknowledged, requests, processes } = observed;
  const store = new Reader(snapshot);
  const [large] = [...blobs].find(([, content]) => content?.length === 200_000) ?? [];

  const twice = (action) => ({ requests: [...requests, ...requests.filter((each) => each.action === action)] });
  const never = (action) => ({ requests: requests.filter((each) => each.action !== action) });
  const told = (changes) => ({ acknowledged: { ...acknowledged, ...changes } });
  const bursts = (change) =>
    told({ bursts: acknowledged.bursts.map(({ run, texts }) => ({ run, texts: change(texts) })) });
  const reports = (changes) => told({ reverts: acknowledged.reverts.map((report) => ({ ...report, ...changes })) });
  function outcomes(tool: string, outcome: object) {
    const content = Buffer.from(JSON.stringify(outcome));
    const rows = new Set(store.calls(tool).map(({ row }) => row));
    return {
      blobs: new Map(blobs).set(sha256(content), content),
      steps: steps.map((row) => (rows.has(row) ? { ...row, outcome: sha256(content) } : row)),
    };
  }
  const unapproved = steps.map((row) => (row.kind === "approve" ? { ...row, kind: "resume" } : row));
  const handler = { pid: 0, parent: 1, state: "S", argv: "node\0tool-process/main.js\0" };

  const planted: Record<string, [Check, Partial<Snapshot & Observed>]> = {
    "a lost step": ["brokenChains", { steps: steps.slice(0, -1) }],
    "a damaged file": ["brokenChains", { blobs: new Map(blobs).set(large, Buffer.from("x")) }],
    "a command that left no line": ["wrongFiles", { steps: steps.map((row) => ({ ...row, tree: steps[0].tree })) }],
    "a lost run": ["lostWork", told({ runs: ["lost"] })],
    "a lost write": ["wrongState", { log: log.slice(1) }],
    "a stuck run": ["stuckWork", { runs: runs.map((run) => ({ ...run, status: "running" })) }],
    "a stuck steer": ["stuckWork", { queue: [{ run_id: runs[0].id, intervention: "a steer" }] }],
    "a stuck owner": ["stuckWork", { unanswered: ["revert"] }],
    "a lost steer": ["wrongSteers", bursts((texts) => [...texts, "Lost."])],
    "steers out of order": ["wrongSteers", bursts((texts) => [...texts].reverse())],
    "a repeated post": ["repeatedPosts", twice("post")],
    "a repeated call": ["wrongCalls", twice("mail")],
    "a lost call": ["wrongCalls", never("book")],
    "a repeated compensation": ["wrongCompensations", twice("undo")],
    "a lost compensation": ["wrongCompensations", never("undo")],
    "a call that is reported as undone, and stands": ["falseReports", never("undo")],
    "a crossed call that is not named": ["unnamedEffects", reports({ effects: [] })],
    "an irreversible call repeated unasked": ["unaskedRepeats", { steps: unapproved }],
    "a bad handler that succeeds": ["spreadFailures", outcomes("misbehave", { isError: false, text: "" })],
    "a bad handler that fails another": ["spreadFailures", outcomes("book", { isError: true, text: "Too late." })],
    "a worker that died": ["deadWorkers", { requests: [{ ...requests[0], worker: 0 }] }],
    "a handler's process that is left": ["leftovers", { processes: [...processes, handler] }],
  };
  return Object.entries(planted).flatMap(([name, [check, damage]]) => {
    const after = problemsIn({ ...snapshot, ...damage }, { ...observed, ...damage }, [check]);
    return after.some((problem) => !problems.includes(problem)) ? [] : name;
  });
}
