import {
  existsSync,
  lstatSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
} from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { RefusedError } from "../../../core/errors.ts";
import { keepBallast } from "../ballast.ts";
import { layout } from "../home.ts";
import { runningUnseen } from "../lock.ts";
import { excerpt } from "../logs.ts";
import { findByTitle, terminate } from "../processes.ts";
import type { StackState } from "../state.ts";
import type { Part } from "./watchdog.ts";

type LocalPostgres = NonNullable<StackState["postgres"]>;

const SOCKET_NAME = ".s.PGSQL.5432";
const MAX_SOCKET_PATH_BYTES = 103;

export function describePostgres(home: string, token: string): LocalPostgres {
  const inHome = join(layout(home).stack, token);
  const fits = Buffer.byteLength(join(inHome, SOCKET_NAME)) <= MAX_SOCKET_PATH_BYTES;
  const socketDirectory = fits ? inHome : `/tmp/drover-${token}`;
  // A driver fills in from PGHOST, PGPORT, PGSSLMODE, PGOPTIONS and the like whatever a URL leaves out.
  const query = `host=${encodeURIComponent(socketDirectory)}&sslmode=disable&options=-csynchronous_commit%3Don`;
  return {
    url: `postgresql://drover@localhost:5432/postgres?${query}`,
    backendTitle: `postgres: drover-${token}: `,
    socketDirectory,
  };
}

export function postgresPart({ home, token, bin }: { home: string; token: string; bin: string }): Part {
  const data = layout(home).postgres;
  const local = describePostgres(home, token);
  const pidFile = join(data, "postmaster.pid");
  const env = { PATH: process.env.PATH, LC_ALL: "C" };
  const options = Object.entries({
    listen_addresses: "",
    port: "5432",
    unix_socket_directories: `"${local.socketDirectory.replaceAll('"', '""')}"`,
    unix_socket_permissions: "0700",
    cluster_name: `drover-${token}`,
    fsync: "on",
    // By default the log may take a gigabyte, of which the disk's reserve knows nothing.
    max_wal_size: "96MB",
    min_wal_size: "32MB",
    checkpoint_warning: "0",
    // Then `gc` can rewrite a table without writing it to the log as well.
    wal_level: "minimal",
    max_wal_senders: "0",
    logging_collector: "off",
    // Statements and their details can quote users' data.
    log_min_error_statement: "panic",
    log_error_verbosity: "terse",
  }).flatMap(([name, value]) => ["-c", `${name}=${value}`]);
  return {
    name: "postgres",
    async prepare() {
      const account = await postgresAccount();
      if (!existsSync(data)) await createCluster({ home, bin, env, account });
      await clearPostgresOrphans(local);
      keepBallast(home).catch(() => {});
      await chownTo(data, account);
      // Postgres would refuse to start if the pid in this file now belonged to anything else.
      rmSync(pidFile, { force: true });
      mkdirSync(local.socketDirectory, { mode: 0o700 });
      return {
        command: [...account.wrapper, join(bin, "postgres"), "-D", data, ...options],
        cwd: "/",
        env,
        isReady: () => existsSync(pidFile) && /^ready\s*$/m.test(readFileSync(pidFile, "utf8")),
      };
    },
  };
}

/** A busy backend outlives a killed postmaster, in a session of its own, and blocks the next start. */
export async function clearPostgresOrphans({ backendTitle, socketDirectory }: LocalPostgres): Promise<void> {
  await Promise.all(findByTitle(backendTitle).map((backend) => terminate(backend, "SIGKILL")));
  // In /tmp the name may have passed to another user. Then it stays, and creating it fails.
  if (lstatSync(socketDirectory, { throwIfNoEntry: false })?.uid !== process.geteuid?.()) return;
  // It has outlived its supervisor where it cannot be stopped from here, and a second server would ruin its files.
  if (await isListenedOn(join(socketDirectory, SOCKET_NAME))) throw runningUnseen("This home's Postgres");
  rmSync(socketDirectory, { recursive: true, force: true });
}

function isListenedOn(path: string): Promise<boolean> {
  return new Promise((resolve) => {
    const socket = connect(path, () => (socket.destroy(), resolve(true))).on("error", () => resolve(false));
  });
}

/** Built aside and renamed, so that an interrupted `initdb` never passes for a database. */
async function createCluster(options: { home: string; bin: string; env: NodeJS.ProcessEnv; account: Account }) {
  const { home, bin, env, account } = options;
  const { execa } = await import("execa");
  const { stack, postgres } = layout(home);
  for (const name of readdirSync(stack).filter((name) => name.startsWith("initdb-"))) {
    rmSync(join(stack, name), { recursive: true, force: true, maxRetries: 5 });
  }
  const draft = mkdtempSync(join(stack, "initdb-"));
  const flags = ["--username=drover", "--auth-local=trust", "--auth-host=reject", "--encoding=UTF8", "--locale=C"];
  await chownTo(draft, account);
  const command = [...account.wrapper, join(bin, "initdb"), "-D", draft, ...flags];
  const result = await execa({ env, extendEnv: false, reject: false, stdin: "ignore" })`${command}`;
  if (result.failed) throw new Error(`initdb failed.${excerpt(result.stderr || (result.shortMessage ?? ""))}`);
  renameSync(draft, postgres);
}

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
async function chownTo(folder: string, { ownerId }: Account): Promise<void> {
  if (ownerId === undefined || statSync(folder).uid === ownerId) return;
  const { execa } = await import("execa");
  // GNU chown does the folder itself last, so an interrupted one is taken up again.
  await execa("chown", ["-hR", `${ownerId}:${ownerId}`, folder]);
}
