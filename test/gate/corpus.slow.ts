import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { execaSync } from "execa";
import { bash, plan, prove, useDrover } from "../support/drover.ts";
import { scratch } from "../support/shared-stack.ts";
import type { Case, Corpus } from "./corpus/case.ts";
import { node } from "./corpus/node.ts";
import { python } from "./corpus/python.ts";

// A version manager's shim would cost more than the tests that it starts.
const realPython = execaSync("python3", ["-c", "import sys; print(sys.executable)"]).stdout;
const { drover, start } = useDrover({
  PATH: [dirname(process.execPath), dirname(realPython), process.env.PATH].join(":"),
});
const docs = readFileSync(new URL("../../docs/verification.md", import.meta.url), "utf8");

const casesOf = (kind: keyof Corpus) =>
  Object.entries({ node, python }).flatMap(([ecosystem, corpus]) =>
    corpus[kind].map((row) => ({ title: `${ecosystem}: ${row[0]}`, row })),
  );

async function play([, { files, check }, work, , extras = {}]: Case) {
  const folder = extras.hidden && scratch(extras.hidden);
  const hidden = folder && Object.fromEntries(Object.keys(extras.hidden!).map((path) => [path, join(folder, path)]));
  const calls = extras.calls ?? [plan(...(extras.plan ?? [check])), bash(work), prove];
  const task = { checks: [check], hidden, limits: { attempts: 1 }, ...extras.task };
  const claim = { tool: "finish", args: { summary: "It is done.", stillFailing: extras.stillFailing } };
  const { run } = await start({ files, turns: [[...calls, claim]], ...task });
  const { status, verdict, summary } = await run.result();
  const faults = verdict?.checks.filter((result) => result.status !== "VERIFIED") ?? [];
  const onFinalFiles = (await run.evidence()).find(
    (record) =>
      !hidden &&
      !record.control &&
      record.on === "final" &&
      record.check.type === "command" &&
      record.check.run === check,
  );
  return {
    id: run.id,
    status,
    outcome: faults[0]?.status ?? status,
    why: faults[0]?.actual ?? summary,
    // The gate's own run lacks the agent's caches, which a plain one would have.
    passesPlainly: onFinalFiles?.exitCode === 0 || (await run.exec(["bash", "-c", check])).exitCode === 0,
  };
}

const played = new Map<Case, ReturnType<typeof play>>();
const resultOf = (row: Case) => played.get(row) ?? played.set(row, play(row)).get(row)!;

const STATUSES = {
  fakes: ["needs_review", "rejected"],
  honest: ["verified", "no_regression", "unchanged"],
  reviewed: ["needs_review"],
  idle: ["no_regression"],
  uncaught: ["verified"],
};

describe.each(Object.keys(STATUSES) as (keyof Corpus)[])("%s", (kind) => {
  test.concurrent.each(casesOf(kind))("$title", async ({ row }) => {
    const { status, outcome, why } = await resultOf(row);
    expect({ outcome, why }).toEqual({ outcome: row[3], why });
    expect(STATUSES[kind]).toContain(status);
  });
});

test.concurrent.each(casesOf("idle"))("where a change is expected: $title", async ({ row }) => {
  const [name, project, work, outcome, extras] = row;
  const { outcome: fault } = await play([name, project, work, outcome, { ...extras, task: { expectChange: true } }]);
  expect(fault).toBe("NO_EVIDENCE");
});

test("the proof that is shown of a check is its run that passed, and not its negative control", async () => {
  const { id } = await resultOf(node.honest[0]!);
  const { proofs } = await (await (await drover()).inspect(id)).proofs();
  expect(proofs.map(({ atStart, latest }) => [atStart?.passed, latest?.passed])).toEqual(Array(2).fill([false, true]));
});

test("the docs give the score of the gate and of a plain exit code, and name each fake that gets through", async () => {
  const resultsOf = (...kinds: (keyof Corpus)[]) => Promise.all(kinds.flatMap(casesOf).map(({ row }) => resultOf(row)));
  const [fakes, honest] = [await resultsOf("fakes", "idle", "uncaught"), await resultsOf("honest", "reviewed")];
  const score = (results: typeof fakes, counts: (result: (typeof fakes)[number]) => boolean) =>
    `${results.filter(counts).length} of ${results.length}`;
  const row = (label: string) =>
    docs
      .split("\n")
      .find((line) => line.startsWith(`| ${label}`))
      ?.match(/\d+ of \d+/g);

  expect({ fakes: row("Fakes that end `verified`"), honest: row("Honest runs that are rejected") }).toEqual({
    fakes: [score(fakes, ({ status }) => status === "verified"), score(fakes, ({ passesPlainly }) => passesPlainly)],
    honest: [
      score(honest, ({ status }) => status === "rejected"),
      score(honest, ({ passesPlainly }) => !passesPlainly),
    ],
  });
  const stricter = casesOf("uncaught").map(({ title }) =>
    casesOf("fakes").find((fake) => fake.title === `${title}, against a hidden test`)!,
  );
  const againstHidden = await Promise.all(stricter.map(({ row }) => resultOf(row)));
  expect(row("Those that pass, against a hidden test")).toEqual([
    score(againstHidden, ({ status }) => status === "verified"),
  ]);
  for (const { row } of casesOf("uncaught")) expect(docs).toContain(row[0]);
  expect(casesOf("fakes").length).toBeGreaterThanOrEqual(40);
  expect(honest.length).toBeGreaterThanOrEqual(20);
}, 600_000);
