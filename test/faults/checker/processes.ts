import { readFileSync } from "node:fs";
import { listProcesses } from "../../support/sandbox.ts";
import { pidsOf } from "../cluster.ts";
import type { Observed } from "../workload.ts";

/** Every worker that has run a handler is still there, unless the test has killed it. */
export function* deadWorkers(_: unknown, { requests, killed }: Observed) {
  const alive = pidsOf("worker");
  for (const worker of new Set(requests.flatMap((request) => request.worker ?? [])))
    if (!alive.includes(worker) && !killed.has(worker)) yield `Worker ${worker} has died of no fault.`;
}

/** With no run going there should be the servers, this test, and the workers, each with a launcher and its one spare child. */
export function leftovers(_?: unknown, { processes: all } = { processes: listProcesses() }): string[] {
  const processes = all.filter(({ state }) => state !== "Z");
  const [workers, postgres, temporal] = [pidsOf("worker"), pidsOf("postgres"), pidsOf("temporal")];
  const servers = [...workers, ...postgres, ...temporal, process.pid, process.ppid];
  const firstChildOf = (parent) =>
    processes.find((each) => each.parent === parent && /^[^\0]*launcher/.test(each.argv));
  const launchers = workers.map((worker) => firstChildOf(worker)?.pid);
  const spares = launchers.map((launcher) => firstChildOf(launcher)?.pid);
  const isExpected = ({ pid, parent, argv }) =>
    [...servers, ...launchers, ...spares].includes(pid) ||
    [...postgres, ...temporal, process.pid].includes(parent) ||
    /supervisor\.js/.test(argv);
  const overlays = (pid) => readFileSync(`/proc/${pid}/mountinfo`, "utf8").split(" - overlay ").length;
  const hasMount = ({ pid }) => {
    try {
      return overlays(pid) > overlays("self");
    } catch {
      return false;
    }
  };
  const name = ({ pid, argv }) => `${pid} (${argv.replaceAll("\0", " ").trim()})`;
  return [
    ...processes.filter((each) => !isExpected(each)).map((each) => `Process ${name(each)} is left.`),
    ...processes.filter(hasMount).map((each) => `Process ${name(each)} still has a workspace mounted.`),
    ...(workers.length === 2 && postgres.length === 1 ? [] : ["A worker or Postgres is missing, or runs twice."]),
  ];
}
