// Installs Claude Code and Codex at the tested versions, and runs their tests where they can reach only loopback.
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { execa } from "execa";
import { AGENT_PROGRAMS } from "../../dist/store/agents/check.js";
import { readSettings } from "../../dist/store/settings/settings.js";

const { cacheDirectory } = readSettings(process.env);
const programs = Object.values(AGENT_PROGRAMS);
const folder = join(cacheDirectory, `agents-${programs.map(({ version }) => version).join("-")}`);
const shown = execa({ stdio: "inherit" });

if (!existsSync(join(folder, "installed"))) {
  const packages = programs.map(({ npmPackage, version }) => `${npmPackage}@${version}`);
  await shown`npm install --prefix ${folder} --ignore-scripts --no-audit --no-fund ${packages}`;
  // Its one install script, which links the program for this platform into place.
  await shown`node ${join(folder, "node_modules/@anthropic-ai/claude-code/install.cjs")}`;
  await shown`touch ${join(folder, "installed")}`;
}

// The stack's own programs must be fetched while there is still a network.
const home = mkdtempSync(join(tmpdir(), "drover-agents-"));
for (const command of ["up", "down"])
  await execa({ env: { DROVER_HOME: home } })`node dist/client/cli/main.js ${command}`;
rmSync(home, { recursive: true });

const isRoot = process.getuid() === 0;
const namespace = isRoot ? ["--net"] : ["--net", "--map-current-user", "--keep-caps"];
const unprivileged = isRoot ? "" : "setpriv --ambient-caps=-all --inh-caps=-all";
const jest = [
  "npm",
  "run",
  "--silent",
  "jest",
  "--",
  ...process.argv.slice(2),
  "--testMatch",
  "**/opt-in/agents.opt.ts",
];
const { exitCode } = await shown({
  reject: false,
  // No login of the developer's gets in.
  extendEnv: false,
  env: {
    PATH: `${join(folder, "node_modules/.bin")}:${process.env.PATH}:/usr/sbin:/sbin`,
    HOME: process.env.HOME,
    XDG_CACHE_HOME: dirname(cacheDirectory),
  },
})`unshare ${namespace} sh -c ${`ip link set lo up && exec ${unprivileged} "$@"`} sh ${jest}`;
process.exitCode = exitCode ?? 1;
