import { type Message, toolCalls } from "../model/message.ts";
import { pathFrom } from "../task/folder.ts";
import { intentOf } from "./tool-call.ts";

const MAX_WORDS = 500;
const MAX_BASES = 8;
const WORD = /"([^"]*)"|'([^']*)'|(?:\\.|[^\s"'`;&|<>()=:,])+/g;

interface Place {
  /** The workspace's absolute path, as the agent sees it. */
  root: string;
  /** Where commands start. */
  folder?: string;
}

/**
 * All that the last turn's calls may mean as a path in the workspace. Any word of a command counts, since no parser
 * knows which arguments are paths, and a wrong guess only names a folder that is not there.
 */
export function pathsNamed(messages: Message[], { root, folder = "" }: Place): string[] {
  const turn = messages.findLast((message) => message.role === "assistant");
  const resolve = (base: string, path: string) => {
    if (path.startsWith("/")) return `${path}/`.startsWith(`${root}/`) ? pathFrom("", path.slice(root.length)) : [];
    return pathFrom(base, path);
  };
  const paths = (turn ? toolCalls(turn) : []).flatMap((call) => {
    const { path, command } = Object(intentOf(call).args) as Record<string, unknown>;
    const words = typeof command === "string" ? wordsOf(command).slice(0, MAX_WORDS) : [];
    // A `cd` may be in a subshell, so the earlier folders stay possible.
    let bases = [folder];
    return [...(typeof path === "string" ? [path] : []), ...words].flatMap((word, index, all) => {
      const found = bases.flatMap((base) => resolve(base, word) ?? []);
      if (["cd", "pushd", "-C"].includes(all[index - 1] ?? ""))
        bases = [...new Set([folder, ...found.toReversed(), ...bases])].slice(0, MAX_BASES);
      return found;
    });
  });
  return [...new Set(paths)];
}

/** A quoted text may be one path, or a script. */
function wordsOf(command: string): string[] {
  return [...command.matchAll(WORD)].flatMap(([word, double, single]) => {
    const quoted = double ?? single;
    if (quoted === undefined) return word.replace(/\\(.)/g, "$1");
    const inner = wordsOf(quoted);
    return inner[0] === quoted ? inner : [quoted, ...inner];
  });
}
