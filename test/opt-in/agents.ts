import { randomUUID } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { dirname } from "node:path";
import { connect } from "../../client/index.ts";
import { readSettings } from "../../store/settings/settings.ts";
import { giveUp } from "../support/drover.ts";
import { AGENT_ROUTES } from "../support/model-server/agents.ts";
import { API_KEY, startModelServer } from "../support/model-server/index.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";

/**
 * A user with a home of their own, whose Claude Code and Codex talk to a scripted model. A reply is a call, a list of
 * calls, a text, or a function of the request that gives one of those or an HTTP error.
 */
export async function agentUser(replies, { homeFiles = {} } = {}) {
  // Each reply says its number. That survives a branch, and a conversation that is retold from the trace.
  const server = await startModelServer(async (request) => {
    const index = Math.max(-1, ...[...request.raw.matchAll(/Reply (\d+)\./g)].map(([, number]) => Number(number))) + 1;
    const reply = typeof replies[index] === "function" ? await replies[index](request) : (replies[index] ?? giveUp);
    if (reply.status) return reply;
    return typeof reply === "string"
      ? { text: `Reply ${index}. ${reply}` }
      : { text: `Reply ${index}.`, calls: [reply].flat() };
  }, AGENT_ROUTES);
  const home = scratch(homeFiles);
  const env = {
    ...sharedEnv,
    ...server.env,
    CODEX_API_KEY: API_KEY,
    CLAUDE_CODE_MAX_RETRIES: "0",
    HOME: home,
    XDG_CACHE_HOME: dirname(readSettings(sharedEnv).cacheDirectory),
    // Tells this user's processes from all others.
    LOGNAME: randomUUID(),
  };
  const drover = await connect({ env });
  return {
    env,
    home,
    server,
    drover,
    /** The last request's messages of one role. */
    told: (role) => server.requests.at(-1).messages.flatMap((message) => (message.role === role ? message.text : [])),
    pids: () => readdirSync("/proc").filter((pid) => environmentOf(pid).includes(`LOGNAME=${env.LOGNAME}`)),
    async [Symbol.asyncDispose]() {
      await Promise.all([drover.close(), server.stop()]);
    },
  };
}

function environmentOf(pid) {
  try {
    return readFileSync(`/proc/${pid}/environ`, "utf8");
  } catch {
    return "";
  }
}
