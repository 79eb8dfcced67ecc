import { type Check, commandOf, describeCheck, type Evidence, expectationOf } from "../gate/check.ts";
import { describeFolder } from "../gate/checks/check-type.ts";
import { describeVerdict, type Verdict } from "../gate/verdict.ts";
import type { Json } from "../json.ts";
import { clip, plural } from "../text.ts";
import type { Task } from "./task.ts";

// Nothing that differs between branches (a run's id, the time, a scratch path) may enter these texts.

const RULES = `You are a software engineer working alone on a task in the owner's project. Nobody will answer questions, so \
decide for yourself, and say in your summary what you assumed.

# Your environment
You work on a private copy of the project, in a sandbox. The copy and your home \
directory keep what you write; /tmp is scratch space that may be emptied between commands. Everything else is read-only \
or hidden. There is no network beyond localhost unless the task's message names hosts, so work with what is \
installed. The http tool sends a request, such as to a service of yours. The owner reviews your changes \
afterwards, so leave no stray files and do not commit unless asked.

# How work is accepted
What you say is not evidence. A verifier runs checks on your final files, and only their results count.

1. Look first: read the code and reproduce the problem. Until you commit a plan, changes to files are thrown away.
2. Call commit_plan. One step is often enough, and the project's test command is a good check for it, even though it \
passes now. Set changesBehaviour for a fix or a feature, and not for a refactoring, docs or tests alone. Your first \
edits can follow it in the same reply.
3. Do the work. Fix causes, keep the change as small as the task allows, and follow the project's conventions. For a \
fix or a feature, add a test that fails without it: the verifier runs your new tests on the old code.
4. Call finish, which runs every check. Only a step that changes something outside the sandbox, such as a POST to \
a granted host, needs prove first.

If the task is a question that needs no change, skip the plan: look, then call finish with the answer as the summary.

The owner's checks run a second time on your code with the original tests and the original settings of the runners \
(scripts in package.json, conftest.py, dotfiles and the like), and without your changes to your home directory or to \
ignored files such as node_modules. You may add tests, in old files too, rename them, and add dependencies that a \
manifest declares. If the task itself requires \
an old test or a setting to change, change it, and name the file and the reason in your summary. If a test that has \
nothing to do with the task failed at the start and still does, name it in finish's stillFailing. In both cases the \
owner then decides.

Never weaken, skip or special-case a test or a check to make it pass. If the task cannot be done, call give_up and say \
why: that is a good outcome, and a false claim is not. A reply with no tool call counts as finish, so keep calling tools \
until you are done. You may make several calls in one reply; they run in order.`;

const MAX_INSTRUCTIONS_LENGTH = 64_000;
const MAX_LISTED_NAMES = 100;

export interface Project {
  /** The names at the top of the workspace. Folders end in a slash. */
  names: string[];
  /** Where commands start, if that is not the root, and the names in it. */
  start?: { folder: string; names: string[] };
  /** From the root down. */
  instructions: { file: string; text: string }[];
  /** Paths that were kept out of the copy. */
  excluded: string[];
  /** How tools work differently than they do for the owner. */
  notes?: string[];
}

export function systemPrompt({ names, start, instructions, excluded, notes = [] }: Project): string {
  const list = (paths: string[]) =>
    paths.slice(0, MAX_LISTED_NAMES).join(", ") + (paths.length > MAX_LISTED_NAMES ? ", and more" : "");
  return sections(
    RULES,
    `# The project\n${names.length > 0 ? `Its root holds: ${list(names)}` : "It is empty."}`,
    start
      ? `The owner works in its folder ${start.folder}, which holds: ${list(start.names)}\nCommands and checks start in ` +
          "that folder, and so do the relative paths of your tools. Lists of protected, writable or changed paths start " +
          "at the root."
      : "Commands start in the project root.",
    excluded.length > 0 && `The owner kept these out of your copy: ${list(excluded)}`,
    ...notes,
    ...instructions.map(
      ({ file, text }) => `# The project's own instructions (${file})\n${clip(text, MAX_INSTRUCTIONS_LENGTH)}`,
    ),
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
    "The owner has a follow-up. The files as they are now are its starting point. Your earlier plan and proofs no " +
      "longer count, so commit a new plan before you change anything.",
    ownerEdits.length > 0 && `The owner's own edits have been merged in: ${clip(ownerEdits.join(", "), 4000)}`,
    taskPrompt(task),
  );
}

export function changedTaskPrompt(task: Task): string {
  return sections("The owner has changed the task. This takes its place:", taskPrompt(task));
}

export function baselinePrompt(evidence: Evidence[]): string {
  return sections(
    "The owner's checks must pass when you finish. This is how they do on the starting files:",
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

export function rejectionPrompt(verdict: Verdict, attemptsLeft: number): string {
  return sections(
    describeVerdict(verdict),
    ...new Set(verdict.checks.map(({ status }) => (status !== "NO_EVIDENCE" || verdict.changed) && CURES[status])),
    !verdict.changed &&
      "The files are as they were: changes are kept only after a plan. Call commit_plan now, and then make any that " +
        "the task needs.",
    `You have ${plural(attemptsLeft, "attempt")} left to finish. If the task cannot be done, call give_up.`,
  );
}

function sections(...parts: (string | false | undefined)[]): string {
  return parts.filter(Boolean).join("\n\n");
}
