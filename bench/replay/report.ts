import { plural } from "../../core/text.ts";
import { impliedStatus } from "./host.ts";
import type { Row } from "./row.ts";

export function describeRow({ project, commit, subject, host, gate }: Row): string {
  const implied = impliedStatus(host);
  const start = `${project} ${commit.slice(0, 7)} ${(gate?.status ?? implied).padEnd(13)}`;
  if (!gate) return `${start} ${subject}`;
  const remarks = [
    gate.status === implied ? "" : `HOST: ${implied}`,
    gate.hasNames ? "" : "NO NAMES",
    gate.hasControl ? "" : "NO CONTROL",
  ];
  const seconds = (ms: number) => `${(ms / 1000).toFixed(1)} s`;
  const cost = `${seconds(gate.gateMs)} / ${seconds(gate.hostMs)} = ${(gate.gateMs / gate.hostMs).toFixed(1)}×`;
  return [start, cost, ...remarks.filter(Boolean).map((remark) => `[${remark}]`), subject].join(" ");
}

export function summarize(rows: Row[]): string {
  const projects = new Set(rows.map(({ project }) => project));
  const head = [
    `${plural(rows.length, "commit")} of ${plural(projects.size, "project")}`,
    `The host implies: ${tally(rows.map(({ host }) => impliedStatus(host)))}`,
  ];
  const judged = rows.flatMap(({ host, gate }) => (gate ? [{ ...gate, implied: impliedStatus(host) }] : []));
  if (judged.length === 0) return head.join("\n");
  const share = ({ length }: unknown[]) =>
    `${length} of ${judged.length} (${((100 * length) / judged.length).toFixed(1)}%)`;
  const spread = (samples: number[], unit: string) =>
    `median ${percentile(samples, 50).toFixed(2)}${unit}, 90th percentile ${percentile(samples, 90).toFixed(2)}${unit}`;
  // On a shorter suite, the ratio is mostly the fixed cost of a command.
  const longer = judged.filter(({ hostMs }) => hostMs >= 1000).map(({ gateMs, hostMs }) => gateMs / hostMs);
  const ratios = judged.map(({ gateMs, hostMs }) => gateMs / hostMs);
  const [gateSeconds, hostSeconds] = [
    judged.map(({ gateMs }) => gateMs / 1000),
    judged.map(({ hostMs }) => hostMs / 1000),
  ];
  return [
    ...head,
    `The gate says: ${tally(judged.map(({ status }) => status))}`,
    `Agrees with the host: ${share(judged.filter(({ status, implied }) => status === implied))}`,
    `Has test names and a control: ${share(judged.filter(({ hasNames, hasControl }) => hasNames && hasControl))}`,
    `The gate against one warm run of the suite: ${spread(ratios, "×")}`,
    ...(longer.length > 0
      ? [`The same for the ${longer.length} whose suite takes 1 s or more: ${spread(longer, "×")}`]
      : []),
    `The gate: ${spread(gateSeconds, " s")}`,
    `The suite: ${spread(hostSeconds, " s")}`,
  ].join("\n");
}

/** By nearest rank, so it is always one of the samples. */
function percentile(samples: number[], percent: number): number {
  return samples.toSorted((a, b) => a - b)[Math.ceil((samples.length * percent) / 100) - 1] ?? NaN;
}

function tally(statuses: string[]): string {
  return [...new Set(statuses)]
    .sort()
    .map((status) => `${statuses.filter((each) => each === status).length} ${status}`)
    .join(", ");
}
