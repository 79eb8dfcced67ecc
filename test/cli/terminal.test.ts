import { execa } from "execa";
import { bash, CLI, cli, finish, plan, prove, useDrover, write } from "../support/drover.ts";
import { sharedEnv } from "../support/shared-stack.ts";

const { play } = useDrover();
const CODES = "\u001b]0;title\u0007\u009b2J\u202e";

async function onTerminal(...args) {
  const inPty = ["-c", "import pty, sys; pty.spawn(sys.argv[1:])", process.execPath, CLI, ...args];
  return (await execa("python3", inPty, { env: { ...sharedEnv, NO_COLOR: "1" }, stdin: "ignore" })).stdout;
}

test("a terminal gets an agent's escape codes as text, and a pipe gets a file's exact bytes", async () => {
  const { run } = await play({
    turns: [
      [plan(`cat done # ${CODES}`), write("done", `${CODES}\n`), bash(`touch 'f${CODES}'`), prove, finish(CODES)],
    ],
  });
  const commands = [
    ["exec", run.id, "--", "sh", "-c", "ls | cat; cat done >&2"],
    ["diff", run.id],
    ["export", run.id, "--patch"],
    ["evidence", run.id],
    ["show", `no-${CODES}`, "--json"],
  ];
  for (const output of await Promise.all(commands.map((args) => onTerminal(...args)))) {
    expect(output).toContain("title");
    expect(output).not.toMatch(/[^\P{Cc}\r\n\t]|\p{Bidi_Control}/u);
  }
  expect((await cli(["exec", run.id, "--", "cat", "done"])).stdout).toBe(CODES);
});
