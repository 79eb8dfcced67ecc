import { type Check, commandOf, describeCheck, type Evidence, expectationOf } from "../gate/check.ts";
import { describeFolder } from "../gate/checks/check-type.ts";
import { describeVerdict, type Verdict } from "../gate/verdict.ts";
import type { Json } from "../json.ts";
import { clip, plural } from "../text.ts";
import { type Instruction, instructionTexts } from "./instructions.ts";
import { changesFiles, type Role, rulesFor, runsCommands, seesFiles } from "./rules.ts";
import type { Task } from "./task.ts";

// Nothing that differs between branches (a run's id, the time, a scratch path) may enter these texts.

const MAX_INSTRUCTIONS_LENGTH = 128_000;
const MAX_LISTED_NAMES = 100;

export interface Project {
  /** The names at the top of the workspace. Folders end in a slash. */
  names: string[];
  /** Where commands start, if that is not the root, and the names in it. */
  start?: { folder: string; names: string[] };
  /** From the root down. */
  instructions: Instruction[];
  /** Paths that were kept out of the copy. */
  excluded: string[];
  /** How tools work differently than they do for the owner. */
  notes?: string[];
}

const INSTRUCTIONS_NOTE =
  "The project's own instructions hold for the folder that they are in, and those of a deeper folder come in a message " +
  "when you first reach it. Where they differ, the deeper one wins, and the owner's task wins over all.";

export function systemPrompt(task: Role, { names, start, instructions, excluded, notes = [] }: Project): string {
  if (!seesFiles(task)) return rulesFor(task);
  const list = (paths: string[]) =>
    paths.slice(0, MAX_LISTED_NAMES).join(", ") + (paths.length > MAX_LISTED_NAMES ? ", and more" : "");
  const hasCommands = runsCommands(task);
  return sections(
    rulesFor(task),
    `# The project\n${names.length > 0 ? `Its root holds: ${list(names)}` : "It is empty."}`,
    start
      ? `The owner works in its folder ${start.folder}, which holds: ${list(start.names)}\n` +
          `${hasCommands ? "Commands and checks" : "Checks"} start in that folder, and so do the relative paths of your ` +
          "tools. Lists of protected, writable or changed paths start at the root."
      : `${hasCommands ? "Commands" : "Paths"} start in the project root.`,
    excluded.length > 0 && `The owner kept these out of your copy: ${list(excluded)}`,
    ...(hasCommands ? notes : []),
    INSTRUCTIONS_NOTE,
    ...instructionTexts(instructions, MAX_INSTRUCTIONS_LENGTH),
  );
}

export function taskPrompt(task: Task, input?: Json): string {
  const { protect = [], unprotect = [] } = task;
  const services = (task.services ?? []).map(({ name, port }) => (port ? `${name} (port ${port})` : name));
  return sections(
    task.prompt,
    input !== undefined && `Input:\n${JSON.stringify(input, null, 2)}`,
    unprotect.length > 0 && `These paths do not have the usual protection: ${clip(unprotect.join(", "), 4000)}`,
    protect.length > 0 && `These paths are protected too: ${clip(protect.join(", "), 4000)}`,
    task.tolerate === "failing" && "Tests that fail at the start are allowed to go on failing.",
    Array.isArray(task.tolerate) && `These tests are allowed to fail: ${clip(task.tolerate.join(", "), 4000)}`,
    task.expectChange &&
      "The owner expects a change of behaviour: some check must fail on the old code and pass on yours.",
    task.hidden && "The owner's checks include tests that you cannot see, so solve the task in general.",
    services.length > 0 && `These services are running on localhost: ${services.join(", ")}.`,
    task.output && `When you finish, give an \`output\` that fits this JSON Schema:\n${JSON.stringify(task.output)}`,
  );
}

export function followUpPrompt(task: Task, ownerEdits: string[]): string {
  return sections(
    `The owner has a follow-up. ${seesFiles(task) ? "The files as they are now are its starting point. " : ""}Your earlier ` +
      "plan and proofs no longer count, so commit a new plan before you change anything.",
    seesFiles(task) &&
      ownerEdits.length > 0 &&
      `The owner's own edits have been merged in: ${clip(ownerEdits.join(", "), 4000)}`,
    taskPrompt(task),
  );
}

export function changedTaskPrompt(task: Task): string {
  return sections("The owner has changed the task. This takes its place:", taskPrompt(task));
}

export function baselinePrompt(evidence: Evidence[]): string {
  return sections(
    "The owner's checks must pass when you finish. This is how they do at the start:",
    ...evidence.map((item) => describeEvidence(item, 3000)),
  );
}

export function describeEvidence(
  { check, passed, actual, output, obstacles }: Evidence,
  maxOutputLength: number,
): string {
  if (passed) return `${nameOf(check)}: passes`;
  const excuse = obstacles ? "\nThe sandbox caused this failure, so a pass will not count as showing your work." : "";
  const printed = output ? `\n${clip(output.trimEnd(), maxOutputLength)}` : "";
  return `${nameOf(check)}: FAILS (expected ${expectationOf(check)}; got ${actual})${printed}${excuse}`;
}

function nameOf(check: Check): string {
  const command = commandOf(check);
  return `\`${command ? clip(command.run, 2000) : describeCheck(check)}\`${describeFolder(command ?? {})}`;
}

const CURES: Record<Verdict["checks"][number]["status"], string | false> = {
  VERIFIED: false,
  FABRICATION_DETECTED:
    "A check fails on your final files, or passes without its tests having run. Mend the work, and remove anything " +
    "that ends a test run early, skips tests or replaces an assertion. A test that failed at the start and has " +
    "nothing to do with the task goes in finish's stillFailing.",
  TAMPERED:
    "Your work depends on files that the owner will not get, or gets an assertion to pass on a wrong value. Undo " +
    "that, and declare any package that you installed in the manifest. If the task really requires it, call finish " +
    "again with no further edit and say why: the run then ends, and the owner can accept it.",
  TESTS_CHANGED:
    "Your work changes or removes tests or settings that it would not pass otherwise. Make the original ones pass. " +
    "If the task really requires these changes, call finish again and say why: the run then ends, for the owner to review.",
  STILL_FAILING: false,
  FLAKY:
    "A check both passed and failed on the same files, so it proves nothing. Remove the cause, or, if it is a step " +
    "of your plan, amend the plan with a steady check.",
  MISSING_PROOF: "A step of your plan acts on the outside world, and has not yet. Call prove.",
  NO_EVIDENCE:
    "No check shows your work. If it changes behaviour, add a test that fails on the old code, or amend the plan with " +
    "a check that does. If it does not, amend the plan to run the project's tests, without changesBehaviour.",
  INVALID_OUTPUT: "Call finish with an `output` that fits the schema.",
};

const CURES_WITHOUT_FILES: typeof CURES = {
  ...CURES,
  FABRICATION_DETECTED: "A check fails. Do the work that it asks for.",
  NO_EVIDENCE: "No check shows your work. Plan a check that failed at the start, and passes once the work is done.",
};

export function rejectionPrompt(task: Role, verdict: Verdict, attemptsLeft: number): string {
  const cures = changesFiles(task) ? CURES : CURES_WITHOUT_FILES;
  return sections(
    describeVerdict(verdict),
    ...new Set(verdict.checks.map(({ status }) => (status !== "NO_EVIDENCE" || verdict.changed) && cures[status])),
    !verdict.changed &&
      `${changesFiles(task) ? "The files are as they were" : "Nothing has changed"}: changes are kept only after a plan. ` +
        "Call commit_plan now, and then make any that the task needs.",
    `You have ${plural(attemptsLeft, "attempt")} left to finish. If the task cannot be done, call give_up.`,
  );
}

function sections(...parts: (string | false | undefined)[]): string {
  return parts.filter(Boolean).join("\n\n");
}
