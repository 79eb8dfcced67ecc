// The workload's task file. Its tools act on the test's own server, whose port is among their arguments.
import { spawn } from "node:child_process";
import { request } from "node:http";
import { defineTask, defineTool, z } from "drover/workflow";

const input = z.object({ port: z.number(), token: z.string() });

function send(action: string, { port, token }: z.infer<typeof input>, key: string) {
  const path = `/${action}/${token}?key=${key}&worker=${process.ppid}`;
  return new Promise((resolve, reject) => {
    request({ host: "127.0.0.1", port, path, method: "POST", agent: false }, (response) => {
      response.resume();
      if (response.statusCode === 200) resolve(token);
      else reject(new Error("The server refused."));
    })
      .on("error", reject)
      .end();
  });
}

const acting = (name: string) => ({
  name,
  description: `Ask the server to ${name}.`,
  input,
  run: (args, { idempotencyKey }) => send(name, args, idempotencyKey),
});

const MISBEHAVIOUR = {
  hang: () => new Promise(() => spawn("sleep", ["1000"], { stdio: "ignore" })),
  spin() {
    for (;;);
  },
  exit: () => process.exit(3),
  die: () => process.kill(process.pid, "SIGKILL"),
  // Unreferenced, so that it goes off during a later call.
  "throw late": () => void setTimeout(() => void Promise.reject(new Error("Too late.")), 400).unref(),
};

const tools = [
  defineTool({ ...acting("look"), tier: "reversible" }),
  defineTool({ ...acting("mail"), tier: "irreversible" }),
  defineTool({
    ...acting("book"),
    tier: "compensable",
    compensate: (args, _, { idempotencyKey }) => send("undo", args, idempotencyKey),
  }),
  defineTool({
    name: "misbehave",
    description: "Go wrong.",
    input: z.object({ how: z.string() }),
    tier: "reversible",
    timeout: "500ms",
    run: ({ how }) => MISBEHAVIOUR[how](),
  }),
];

/** A call that fails is an answer like any other. A sub-task runs beside the calls that follow it. */
async function perform(task, calls) {
  const started = [];
  for (const { tool, args } of calls) {
    if (tool === "subtask") started.push(await task.spawn(subtask, { input: args }));
    else if (tool === "bash") await task.bash(args.command).catch(() => {});
    else
      await task
        .call(
          tools.find(({ name }) => name === tool),
          args,
        )
        .catch(() => {});
  }
  for (const id of started) await task.join(id, { takeFiles: false }).catch(() => {});
}

export const subtask = defineTask({ name: "subtask", input: z.any(), tools, run: perform });

export const code = defineTask({
  name: "code",
  input: z.any(),
  tools,
  async run(task, { first, calls }) {
    // A full disk may fail it.
    while ((await task.bash(first)).exitCode !== 0);
    await perform(task, calls);
  },
});

export const agent = defineTask({ name: "agent", prompt: "Bear up.", tools });
