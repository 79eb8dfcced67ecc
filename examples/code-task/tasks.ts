import { appendFile } from "node:fs/promises";
import { defineTask, defineTool, z } from "drover/workflow";

const announce = defineTool({
  name: "announce",
  description: "Add a line to the team's log.",
  input: z.object({ log: z.string(), line: z.string() }),
  tier: "compensable",
  run: ({ log, line }) => appendFile(log, `${line}\n`),
  compensate: ({ log, line }) => appendFile(log, `Retracted: ${line}\n`),
});

export default defineTask({
  name: "mend and announce",
  input: z.object({ log: z.string() }),
  output: z.object({ mended: z.boolean() }),
  checks: ["npm test"],
  tools: [announce],
  async run(task, { log }) {
    const tests = await task.bash("npm test");
    if (tests.exitCode === 0) return { mended: false };

    const fix = await task.subtask({ prompt: `Make the tests pass.\n${tests.stdout}`, checks: ["npm test"] });
    if (!fix.passed) return task.giveUp(fix.summary);
    await task.call(announce, { log, line: fix.summary });
    return { mended: true };
  },
});
