import { statSync } from "node:fs";
import { RefusedError } from "../../core/errors.ts";

/** Who Postgres runs as. */
export interface Account {
  /** Goes before a command. */
  wrapper: string[];
  /** Who must own the data, if this process is root. */
  ownerId?: number;
}

const NOBODY = 65534;

/**
 * Postgres refuses to run as root. As either of these it is `nobody`, yet still reaches a home and programs under a
 * private /root, so no folder has to be opened to others. The second needs no user namespace, and keeps one capability.
 */
const FOR_ROOT: Account[] = [
  { wrapper: ["unshare", `--map-user=${NOBODY}`, `--map-group=${NOBODY}`, "--"], ownerId: 0 },
  {
    wrapper: [
      "setpriv",
      `--reuid=${NOBODY}`,
      `--regid=${NOBODY}`,
      "--clear-groups",
      "--no-new-privs",
      "--inh-caps=-all,+dac_override",
      "--ambient-caps=+dac_override",
      // Without it access(2), with which Postgres finds its own programs, ignores the capability.
      "--securebits=+no_setuid_fixup",
      "--",
    ],
    ownerId: NOBODY,
  },
];

export async function postgresAccount(): Promise<Account> {
  if (process.geteuid?.() !== 0) return { wrapper: [] };
  const { execa } = await import("execa");
  const problems: string[] = [];
  for (const account of FOR_ROOT) {
    const result = await execa({ reject: false, stdin: "ignore" })`${account.wrapper} true`;
    if (!result.failed) return account;
    problems.push(result.stderr || (result.originalMessage ?? ""));
  }
  throw new RefusedError(
    `Postgres does not run as root, and Drover could not start it as another user (${problems.join("; ")}). ` +
      "Run Drover as an ordinary user, or set DROVER_DATABASE_URL to a running Postgres.",
  );
}

/** The folder stays inside the home, which only its owner may enter. */
export async function handOver(folder: string, { ownerId }: Account): Promise<void> {
  if (ownerId === undefined || statSync(folder).uid === ownerId) return;
  const { execa } = await import("execa");
  // GNU chown does the folder itself last, so an interrupted one is taken up again.
  await execa("chown", ["-hR", `${ownerId}:${ownerId}`, folder]);
}
