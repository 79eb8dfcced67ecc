import { join } from "node:path";
import { HOME, PROXY_PORT, TMPDIR } from "../../../core/sandbox/environment.ts";
import { captures } from "../disk.ts";
import type { Ecosystem, Provision } from "../ecosystem.ts";
import type { User } from "../user.ts";

const OPTIONS = "JAVA_TOOL_OPTIONS";
/** With its quoted parts, and with a value that follows a space, as that of `--add-opens` may. */
const OPTION = /(?<!\S)(-(?:"[^"]*"|'[^']*'|\S|\s+(?=[^\s-]))+)/g;

/** For every project, since any may start a JVM. Each then prints a line about the variable, so it is set sparingly. */
export const java: Ecosystem = {
  reads: /^JAVA_(HOME|TOOL_OPTIONS)$/,

  provide(run, _project, user) {
    const home = user.named("JAVA_HOME");
    if (home !== undefined) {
      run.toolchain(join(home, "bin"));
      run.set("JAVA_HOME", home);
    }
    passOptions(run, user, OPTIONS);
    // Java reads neither HOME nor TMPDIR, nor the proxy variables.
    run.set(OPTIONS, `-Duser.home=${HOME} -Djava.io.tmpdir=${TMPDIR}`, "relocated");
    for (const scheme of ["http", "https"])
      run.set(OPTIONS, `-D${scheme}.proxyHost=127.0.0.1 -D${scheme}.proxyPort=${PROXY_PORT}`, "online");
  },
};

/** The user's options for a JVM, but for those that name what the sandbox cannot reach. */
export function passOptions(run: Provision, user: User, name: string): void {
  const options = captures(user.variables[name] ?? "", OPTION).filter(
    (option) => !/proxy|agent|user\.home|tmpdir|repo\.local/i.test(option),
  );
  if (options.length > 0) run.set(name, options.join(" "));
}
