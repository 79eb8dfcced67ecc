import { allowsTool, questionsOf, type ToolSetting } from "../offered-tools.ts";

// The start of the system prompt: the role, which a task may replace, and the gate's rules, which it cannot. They speak
// only of tools that the agent has. Nothing else of a task enters them, so a fork with other checks keeps its prefix.

export type Role = ToolSetting & { system?: string };

export function runsCommands(task: ToolSetting): boolean {
  return allowsTool(task, "bash", "start_service");
}

export function changesFiles(task: ToolSetting): boolean {
  return allowsTool(task, "bash", "write_file", "edit_file");
}

export function seesFiles(task: ToolSetting): boolean {
  return changesFiles(task) || allowsTool(task, "read_file");
}

export function rulesFor(task: Role): string {
  const role = changesFiles(task)
    ? "You are a software engineer working alone on a task in the owner's project."
    : "You work alone on a task for its owner.";
  const questions = questionsOf(task)
    ? "Call ask_owner only for a choice that is the owner's to make and that you cannot look up. Decide the rest for"
    : "Nobody will answer questions, so decide for";
  return [
    `${task.system ? `${task.system.trim()}\n\n# Your run\n` : `${role} `}${questions} yourself, and say in your summary what you assumed.`,
    environmentOf(task),
    changesFiles(task) ? GATE_FOR_FILES : GATE_WITHOUT_FILES,
    ENDING,
  ]
    .filter(Boolean)
    .join("\n\n");
}

function environmentOf(task: ToolSetting): string {
  const sentences = [
    seesFiles(task) &&
      `You ${changesFiles(task) ? "work on" : "can read"} a private copy of the project, in a sandbox.`,
    runsCommands(task) &&
      "The copy and your home directory keep what you write; /tmp is scratch space that may be emptied between " +
        "commands. Everything else is read-only or hidden. There is no network beyond localhost unless the task's " +
        "message names hosts, so work with what is installed.",
    allowsTool(task, "http") &&
      (runsCommands(task)
        ? "The http tool sends a request, such as to a service of yours."
        : "The http tool reaches only localhost and the hosts that the task's message names."),
    changesFiles(task) &&
      `The owner reviews your changes afterwards, so leave no stray files${runsCommands(task) ? " and do not commit unless asked" : ""}.`,
  ].filter(Boolean);
  return sentences.length > 0 ? `# Your environment\n${sentences.join(" ")}` : "";
}

const GATE_FOR_FILES = `# How work is accepted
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

Never weaken, skip or special-case a test or a check to make it pass.`;

const GATE_WITHOUT_FILES = `# How work is accepted
What you say is not evidence. A verifier runs checks at the end, and only their results count.

1. Look first. Until you commit a plan, a call that would change something is refused.
2. Call commit_plan. Give each step a check that will show it done. One step is often enough.
3. Do the work, and no more than the task asks.
4. Call finish, which runs every check. Only a check that itself changes something outside needs prove first.

If the task is a question that needs no change, skip the plan: look, then call finish with the answer as the summary.

Never weaken a check to make it pass.`;

const ENDING = `If the task cannot be done, call give_up and say why: that is a good outcome, and a false claim is not. \
A reply with no tool call counts as finish, so keep calling tools until you are done. You may make several calls in one \
reply; they run in order.`;
