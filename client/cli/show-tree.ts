import type { RunInfo } from "../../core/run/run.ts";
import { oneLine } from "../../core/text.ts";
import { styleOf } from "./show-run.ts";
import type { Terminal } from "./terminal.ts";

/** A table of runs, newest first, with the runs that came of each drawn under it in the order of its steps. */
export function showTree(terminal: Terminal, runs: RunInfo[], marked?: string): void {
  const children = new Map<string | undefined, RunInfo[]>(runs.map(({ id }) => [id, []]));
  const roots: RunInfo[] = [];
  for (const run of runs) (children.get(run.parent?.run) ?? roots).push(run);

  const rows: { label: string; run: RunInfo }[] = [];
  const draw = (run: RunInfo, stem: string, below: string) => {
    rows.push({ label: `${stem}${run.id}${run.id === marked ? " *" : ""}`, run });
    const forks = (children.get(run.id) ?? []).toReversed().sort((a, b) => (a.parent?.seq ?? 0) - (b.parent?.seq ?? 0));
    for (const [index, fork] of forks.entries()) {
      const isLast = index === forks.length - 1;
      const relation = fork.relation === "fork" ? "" : `${fork.relation} `;
      draw(fork, `${below}${isLast ? "└" : "├"}─@${fork.parent?.seq} ${relation}`, `${below}${isLast ? "   " : "│  "}`);
    }
  };
  for (const root of roots) draw(root, "", "");

  const width = Math.max(...rows.map(({ label }) => label.length)) + 2;
  terminal.line(["dim", `${"RUN".padEnd(width)}${"STATUS".padEnd(13)}STEP  AGE   TASK`]);
  for (const { label, run } of rows) {
    const rest = `${String(run.head).padEnd(6)}${age(run.createdAt).padEnd(6)}`;
    const task = oneLine(run.name, Math.max(terminal.width - width - 26, 20));
    terminal.line(label.padEnd(width), [styleOf(run.status), run.status.padEnd(13)], rest, task);
  }
}

function age(time: string): string {
  const seconds = Math.max((Date.now() - Date.parse(time)) / 1000, 0);
  const [unit, size] = (
    [
      ["d", 86_400],
      ["h", 3600],
      ["m", 60],
    ] as const
  ).find(([, size]) => seconds >= size) ?? ["s", 1];
  return `${Math.floor(seconds / size)}${unit}`;
}
