import { defineTask, type ModelMessage, z } from "drover/workflow";

const system = "You fix bugs with a shell. When the tests pass, reply with what you did and call no tool.";
const bash = { name: "bash", description: "Run a command in the project.", input: z.object({ command: z.string() }) };

export default defineTask({
  name: "my own loop",
  checks: ["npm test"],
  output: z.string(),
  async run(task) {
    const messages: ModelMessage[] = [{ role: "user", text: "Make `npm test` pass." }];
    for (;;) {
      // What the owner has said with `steer`, also to a fork.
      for (const text of await task.messages()) messages.push({ role: "user", text });
      const reply = await task.model({ system, messages, tools: [bash] });
      messages.push(reply);
      // Returning is only a claim. The gate decides.
      if (reply.calls.length === 0) return reply.text;

      for (const { id, name, args } of reply.calls) {
        const input = name === bash.name ? bash.input.safeParse(args).data : undefined;
        const result = input && (await task.bash(input.command));
        const text = result
          ? `${(result.stdout + result.stderr).slice(-10_000)}\nExit code ${result.exitCode}`
          : "The only tool is bash, which takes { command }.";
        messages.push({ role: "tool", callId: id, text, isError: result?.exitCode !== 0 });
      }
    }
  },
});
