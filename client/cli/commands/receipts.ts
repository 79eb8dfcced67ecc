import { readFile } from "node:fs/promises";
import type { Command } from "@commander-js/extra-typings";
import { cannotRead } from "../../../core/errors.ts";
import { describeCheck, expectationOf } from "../../../core/gate/check.ts";
import { oneLine, plural } from "../../../core/text.ts";
import { write } from "../../display/output.ts";
import { type Span, Terminal } from "../../display/terminal.ts";
import type { EvidenceRecord } from "../../receipts/evidence.ts";
import type { Rerun } from "../../receipts/rerun.ts";
import type { Verification } from "../../receipts/verify.ts";
import { showHunks, tryHunks, withHunksFlags } from "../hunks.ts";
import { reading, subcommand } from "../invocation.ts";

const MAX_LISTED_PATHS = 20;
const MARKS: Record<Rerun["checks"][number]["outcome"], Span> = {
  passed: ["green", "✓"],
  failed: ["red", "✗"],
  not_repeated: ["yellow", "-"],
};

/** Showing others what a run proved. */
export function addReceiptCommands(program: Command): void {
  withHunksFlags(subcommand(program, "evidence <run>", "list what the runtime saw when it ran a run's checks"))
    .option("--out <dir>", "write the screenshots, responses and rows into this folder")
    .action((id, options) =>
      reading(options, async ({ drover, terminal }) => {
        const run = await drover.get(id);
        const evidence = await run.evidence({ out: options.out });
        if (!options.hunks) return terminal.result(evidence, () => showEvidence(terminal, evidence));
        if (!terminal.isJson) showEvidence(terminal, evidence);
        const hunks = await tryHunks(terminal, run, options.hunksBudget);
        await terminal.result({ evidence, hunks }, () => showHunks(terminal, run, hunks));
      }),
    );

  subcommand(
    program,
    "receipt <run>",
    "print a signed receipt for a run that has ended; redirect it into a file",
  ).action((id, options) =>
    reading(options, async ({ drover }) => {
      await write(process.stdout, await (await drover.get(id)).receipt());
      if (process.stdout.isTTY) await write(process.stdout, "\n");
    }),
  );

  subcommand(program, "verify <file>", "check a receipt against a key that you trust; needs no server")
    .option("--key <file>", "the signer's public key (default: this home's own)")
    .option("--rerun <dir>", "also check that this folder holds the receipt's files, and repeat the checks on it")
    .action(async (file, options) => {
      const terminal = new Terminal(options.json);
      const { verifyReceipt } = await import("../../receipts/verify.ts");
      const verification = await verifyReceipt(await readNamed(file), {
        key: options.key === undefined ? undefined : await readNamed(options.key),
        rerun: options.rerun,
        onProgress: terminal.progress,
      });
      await terminal.result(verification, () => showVerification(terminal, verification));
      process.exitCode = verification.passed ? 0 : 1;
    });

  subcommand(program, "key", "print the public key with which others verify this home's receipts").action(
    async (options) => {
      const pem = (await import("../../receipts/verify.ts")).publicKey();
      await new Terminal(options.json).result({ publicKey: pem }, () => write(process.stdout, pem));
    },
  );
}

function readNamed(path: string): Promise<Buffer> {
  return readFile(path).catch((cause: unknown) => Promise.reject(cannotRead(path, cause)));
}

function showEvidence(terminal: Terminal, records: EvidenceRecord[]): void {
  if (records.length === 0) terminal.line("The runtime has run no check for this run.");
  for (const record of records) {
    const { check, passed, actual, on, collectedAt, connections = [], artifacts = [] } = record;
    const trial = record.control
      ? "negative control, meant to fail"
      : record.isBefore && "old source with the new tests";
    terminal.line(trial ? ["dim", "·"] : MARKS[passed ? "passed" : "failed"], ` ${describeCheck(check)}`, [
      "dim",
      `  ${oneLine(expectationOf(check))}`,
    ]);
    terminal.line(`    ${oneLine(actual, 300)}`, ["dim", `  ${trial || `${on} files`}, ${collectedAt}`]);
    const hosts = new Set(
      connections.map(({ host, port, refusal }) => `${host}:${port}${refusal ? " (refused)" : ""}`),
    );
    if (hosts.size > 0) terminal.line(["dim", `    connections: ${oneLine([...hosts].join(", "), 300)}`]);
    if (artifacts.length > 0)
      terminal.line(["dim", `    ${artifacts.map(({ path, name }) => path ?? name).join(", ")}`]);
  }
}

function showVerification(terminal: Terminal, { passed, keyId, statement, rerun }: Verification): void {
  const { run, issuedAt, summary, checks, files } = statement.predicate;
  terminal.line(`Signed by the trusted key ${keyId.slice(0, 16)} at ${issuedAt}.`);
  terminal.line(`Run ${run.id}: `, ["bold", run.status], `. ${summary}`);
  for (const { id, source, description, status, expected, actual, notes = [] } of checks) {
    const detail = status === "VERIFIED" ? expected : `${status}: expected ${expected}, got ${actual}`;
    terminal.line("  ", MARKS[status === "VERIFIED" ? "passed" : "failed"], ` ${id} (${source}): ${description}`, [
      "dim",
      `  ${oneLine(detail, 300)}`,
    ]);
    for (const note of notes) terminal.line(["dim", `      ${oneLine(note, 300)}`]);
  }
  if (rerun) showRerun(terminal, rerun, files.count);
  if (passed) terminal.line(["green", "The receipt holds."]);
  else if (rerun) terminal.line(["red", "The receipt is genuine, but it does not hold for this folder."]);
  else terminal.line(["red", "The receipt is genuine, and says that the run did not pass."]);
}

function showRerun(terminal: Terminal, { filesMatch, differingPaths, checks }: Rerun, fileCount: number): void {
  if (!filesMatch) {
    terminal.line("The folder's files are not the receipt's, so no check was repeated.");
    for (const path of differingPaths.slice(0, MAX_LISTED_PATHS)) terminal.line(`  differs: ${path}`);
    if (differingPaths.length > MAX_LISTED_PATHS)
      terminal.line(`  and ${differingPaths.length - MAX_LISTED_PATHS} more`);
    return;
  }
  const repeated = checks.filter(({ outcome }) => outcome !== "not_repeated").length;
  terminal.line(
    `The folder holds the receipt's ${plural(fileCount, "file")}. Repeated ${repeated} of ${plural(checks.length, "check")}:`,
  );
  for (const { id, source, outcome, detail, run } of checks) {
    const note = outcome === "not_repeated" ? `not repeated: ${detail}` : oneLine(detail, 300);
    terminal.line("  ", MARKS[outcome], ` ${id} (${source}): ${note}`, [
      "dim",
      outcome === "failed" ? `  run ${run}` : "",
    ]);
  }
}
