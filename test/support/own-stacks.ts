import { realpathSync } from "node:fs";
import { dirname, join } from "node:path";
import { obtainProgram, temporalSpec } from "../../client/stack/programs/find.ts";
import { readSettings } from "../../store/settings/settings.ts";
import { repeatAsOtherUser } from "./ordinary-user.ts";
import { scratch, sharedEnv } from "./shared-stack.ts";

const settings = readSettings(sharedEnv);
const temporalFolder =
  process.env.DROVER_TEST_TEMPORAL ??
  dirname(realpathSync((await obtainProgram(temporalSpec(settings), { ...settings, onProgress() {} })).cli));

/** The variables of a user with a new stack on this back end. The test must take it down. */
export function stackEnv(backend: string) {
  const PATH = `${process.env.PATH}:${temporalFolder}`;
  return { DROVER_HOME: join(scratch(), "home"), DROVER_WORKSPACE_BACKEND: backend, PATH, CI: "" };
}

/** `repeatAsOtherUser`, for a file that starts such stacks. */
export function repeatWithStacks(fileUrl: string) {
  repeatAsOtherUser(fileUrl, { env: { DROVER_TEST_TEMPORAL: temporalFolder }, shown: [temporalFolder] });
}

/** Types an answer at the first question, as a user at a terminal does. */
export const AT_A_TERMINAL = `
import os, pty, sys
pid, terminal = pty.fork()
if pid == 0: os.execv(sys.argv[2], sys.argv[2:])
seen, answer = b"", sys.argv[1].encode() + b"\\n"
while True:
    try: seen += os.read(terminal, 65536)
    except OSError: break
    if answer and b"Type y or n" in seen: answer = os.write(terminal, answer) and b""
sys.stdout.buffer.write(seen)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))`;
