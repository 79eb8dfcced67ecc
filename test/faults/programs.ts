import { fileURLToPath } from "node:url";
import { loadTask } from "../../client/index.ts";
import { bash, type Call, finish, plan, prove, script } from "../support/drover.ts";
import type { Random } from "./random.ts";

export const STATE = { tenant: "faults", scope: "tally" };
/** Ends a command that lasts long enough for steers to queue behind it. */
export const LONG_WAIT = "sleep 1.5";

const CHECK = "test -s journal";

/** Makes up what the runs do. Each call has a token of its own, by which the checker finds its effects. */
export async function loadPrograms(port: number, { between, pick }: Random) {
  const load = (name: string) => loadTask(`${fileURLToPath(new URL("tasks.ts", import.meta.url))}#${name}`);
  const [agent, code] = [await load("agent"), await load("code")];
  const fields = { checks: [CHECK], grants: { network: [`localhost:${port}`] }, state: STATE };
  let serial = 0;

  const line = (token = `t${serial++}`) => `echo ${token} >> journal`;
  const custom = (tool: string) => () => ({ tool, args: { port, token: `t${serial++}` } });
  const [book, mail, look] = ["book", "mail", "look"].map(custom);
  const HOWS = ["hang", "hang", "spin", "exit", "die", "throw late", "throw late"];
  const misbehave = (how = pick(HOWS)) => ({ tool: "misbehave", args: { how } });
  const long = () => bash(`${line()} && ${LONG_WAIT}`);
  const large = () => bash(`${line()} && sleep 0.3 && head -c 200000 /dev/urandom > large`);
  const post = (token = `t${serial++}`) => bash(`curl -sS -d x localhost:${port}/post/${token} && ${line(token)}`);
  const increment = () => ({
    tool: "state_update",
    args: { changes: [{ key: "byAgents", op: "increment", value: 1 }] },
  });
  const some = (count: number, makers: (() => Call)[]) => Array.from({ length: count }, () => pick(makers)());
  const tools = [book, book, book, book, mail, mail, look, misbehave];
  const subtask = (inner: Call[]) => ({ tool: "subtask", args: [...inner, ...some(between(3, 5), tools)] });

  function agentRun(work: Call[][]) {
    // A steer drops the calls that are due, so there are spare endings.
    const endings = Array.from({ length: 40 }, () => [prove, finish()]);
    return { task: { ...agent, ...fields, model: script([[plan(CHECK), bash(line())], ...work, ...endings]) } };
  }
  const codeRun = (calls: Call[]) => ({ task: { ...code, ...fields }, input: { first: line(), calls } });

  return {
    /** Has all that the planted damage needs. */
    opening: () => codeRun([post(), mail(), book(), misbehave("exit"), large(), long()]),
    agent: () =>
      agentRun(
        Array.from({ length: between(4, 8) }, () =>
          some(2, [long, large, large, post, post, increment, increment, book, book, mail, misbehave]),
        ),
      ),
    code() {
      const own = () => some(between(2, 5), [...tools, long, large, post]);
      return codeRun([book(), subtask(between(0, 2) === 0 ? [subtask([])] : []), ...own(), ...own()]);
    },
  };
}
