import { execa } from "execa";
import { UsageError } from "../../core/errors.ts";
import type { CliAgent } from "../../core/model/agent.ts";
import { oneLine } from "../../core/text.ts";
import type { Variables } from "../settings/credentials.ts";
import { type AgentSetup, agentSetup } from "./setup.ts";

/** `version` is the one that was tested. An older one may ignore a switch that keeps its own tools off. */
export const AGENT_PROGRAMS = {
  claude: {
    title: "Claude Code",
    npmPackage: "@anthropic-ai/claude-code",
    version: "2.1.358",
    logIn: "Log in with `claude auth login`, or set ANTHROPIC_API_KEY.",
  },
  codex: {
    title: "Codex",
    npmPackage: "@openai/codex",
    version: "0.177.4",
    logIn: "Log in with `codex login`, or set CODEX_API_KEY.",
  },
} as const;

const ANSWER_TIMEOUT_MS = 60_000;

/** Throws, with the cure, unless the program is installed, new enough and logged in. */
export async function requireAgent(name: CliAgent, variables: Variables): Promise<AgentSetup & { version: string }> {
  const { title, npmPackage, version: oldest, logIn } = AGENT_PROGRAMS[name];
  const setup = await agentSetup(name, variables);
  const ask: Ask = (...args) =>
    execa(name, args, {
      // Never in the project, whose own settings could run commands.
      cwd: "/",
      env: { ...setup.env, CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1" },
      extendEnv: false,
      stdin: "ignore",
      timeout: ANSWER_TIMEOUT_MS,
      reject: false,
    });

  const [answer, login] = await Promise.all([ask("--version"), LOGINS[name](setup, ask)]);
  const install = `\`npm install -g ${npmPackage}@latest\``;
  if (answer.code === "ENOENT")
    throw new UsageError(`${title} is not installed: there is no \`${name}\` on PATH. Install it with ${install}.`);
  const version = answer.failed ? undefined : /\d+\.\d+\.\d+/.exec(answer.stdout)?.[0];
  if (version === undefined) {
    const said = oneLine(answer.stderr || answer.stdout || "no answer", 200);
    throw new UsageError(`\`${name} --version\` gives no version (${said}). Install ${title} again with ${install}.`);
  }
  if (version.localeCompare(oldest, "en", { numeric: true }) < 0)
    throw new UsageError(`${title} ${version} is too old: Drover needs ${oldest} or later. Update it with ${install}.`);
  if (login === undefined) throw new UsageError(`${title} is not logged in. ${logIn}`);
  return { ...setup, env: { ...setup.env, ...login }, version };
}

type Ask = (...args: string[]) => Promise<{ failed: boolean; code?: string; stdout: string; stderr: string }>;

/** The variables that a login adds, or undefined if there is no login. */
type Login = Record<string, string> | undefined;

const LOGINS: Record<CliAgent, (setup: AgentSetup, ask: Ask) => Promise<Login>> = {
  async claude({ settings }, ask) {
    if (settings.apiKeyHelper) return {};
    const { failed } = await ask("--setting-sources", "", "auth", "status");
    return failed ? undefined : {};
  },

  async codex({ env, settings }, ask): Promise<Login> {
    if (env.CODEX_API_KEY || (settings.model_provider ?? "openai") !== "openai") return {};
    if (!(await ask("login", "status")).failed) return {};
    return env.OPENAI_API_KEY ? { CODEX_API_KEY: env.OPENAI_API_KEY } : undefined;
  },
};
