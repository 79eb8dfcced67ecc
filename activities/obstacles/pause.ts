import { isPreparing } from "../../core/run/state.ts";
import { grantedHosts } from "../../core/sandbox/grants.ts";
import { covers, type Destination, isAddress, reaches, ruleFor } from "../../core/sandbox/hosts.ts";
import {
  describeObstacle,
  grantFlags,
  type Needs,
  type Obstacle,
  unmasked,
  withName,
} from "../../core/sandbox/obstacles.ts";
import { oneLine, shortId } from "../../core/text.ts";
import { privateAddressRules, registryHosts } from "../../store/ecosystems/host-rules.ts";
import type { StepContext } from "../step/context.ts";
import { siteOf } from "../workspace/site.ts";
import { withoutPrivate } from "./refusals.ts";

export interface BlockedCommand {
  /** Such as "The check `npm test`". */
  subject: string;
  obstacles: Obstacle[];
  /** No grant gives it a network. */
  hasHiddenTests?: boolean;
}

const SEARCH_TIMEOUT_MS = 20_000;
const SEARCH = `env | grep -qiF -e "$0" || grep -rqsiIF -e "$0" . "$HOME"`;

/**
 * Has the run pause after this step with the cause and the cure, and take the step again when it goes on. Returns
 * false if there is nothing to pause for, or the owner has seen it and resumed.
 */
export async function pauseFor(context: StepContext, all: BlockedCommand[]): Promise<boolean> {
  const { draft, position } = context;
  const { next } = draft.state;
  const blocked = all.filter(({ obstacles }) => obstacles.length > 0);
  if (blocked.length === 0 || !isPreparing(next) || next.isWaived) return false;

  const found = blocked.flatMap(({ obstacles }) => obstacles);
  const curable = blocked.flatMap(({ obstacles, hasHiddenTests }) =>
    obstacles.filter(({ type }) => !hasHiddenTests || (type !== "host" && type !== "package")),
  );
  const variables = await context.secrets.granted();
  const plain = curable.map((obstacle) => withName(obstacle, (name) => unmasked(name, variables)));
  const { needs, notes } = await context.secrets.redact(await cureFor(context, plain));
  const [run, flags] = [shortId(position.run.id), grantFlags(needs)];
  const lines = [
    ...blocked.flatMap(({ subject, obstacles }) => [
      `${subject} cannot run in the sandbox.`,
      ...obstacles.map((obstacle) => `  ${describeObstacle(obstacle)}`),
    ]),
    ...notes,
    found.some((obstacle) => !curable.includes(obstacle)) &&
      "A check has no network while there are hidden tests. Start again, and fetch what it needs with --setup.",
    found.some(({ type }) => type === "excluded") &&
      "To let such a file in, start again with a task whose `exclude` does not match it. That replaces the default, so list your other secret files in it.",
    found.some(({ type }) => type === "direct") && "To let such tests fail, start again with --tolerate failing.",
    found.some(({ type }) => type === "fixed-path") &&
      "Have it use $TMPDIR or a relative path. On Linux, `drover doctor` says how to get that back end.",
    flags && `To allow that and go on: drover grant ${run} ${flags}`,
    `${next.type === "setup" ? "To try again as it is" : "To go on without it"}: drover resume ${run}`,
  ];
  draft.emit({ type: "obstructed", reason: await context.files.clean(lines.filter(Boolean).join("\n")), needs });
  return true;
}

/** All that the obstacles call for, so that one command is enough. */
async function cureFor(context: StepContext, obstacles: Obstacle[]): Promise<{ needs: Needs; notes: string[] }> {
  const granted = grantedHosts((await context.draft.task()).grants);
  const hosts = obstacles.filter((obstacle) => obstacle.type === "host");
  const registries = hosts.length > 0 ? await registriesOf(context) : [];
  const [network, notes] = [new Set<string>(), new Set<string>()];
  for (const destination of hosts) {
    const isKnown = reaches([...granted, ...registries], destination) || (await isWrittenDown(context, destination));
    const addresses = (isKnown ? await privateAddressRules(destination) : []).filter((rule) => !covers(granted, rule));
    if (addresses.length > 0)
      notes.add(`${destination.host} leads to ${addresses.join(", ")}, which is not public and needs a grant too.`);
    if (reaches(registries, destination)) continue;
    for (const rule of [ruleFor(destination), ...addresses]) if (!covers(granted, rule)) network.add(rule);
  }
  const read = new Set(obstacles.flatMap((obstacle) => (obstacle.type === "path" ? obstacle.path : [])));
  const needsRegistries =
    obstacles.some(({ type }) => type === "package") || hosts.some((host) => reaches(registries, host));
  const { needs, withheld } = withoutPrivate(
    { registries: needsRegistries || undefined, network: [...network], read: [...read] },
    { user: siteOf(context.position.run.spec).host.home, drover: context.worker.settings.home },
  );
  for (const name of withheld) {
    const flag = read.has(name) ? "--read" : "--allow-host";
    notes.add(
      `${oneLine(name, 400)} may hold credentials. Grant it with ${flag} only if you trust the project with them.`,
    );
  }
  return { needs, notes: [...notes] };
}

/** What `--registries` would allow. A worker on another machine cannot tell. */
async function registriesOf({ position }: StepContext): Promise<string[]> {
  const { workspacePath, host } = position.run.spec.site;
  return host ? registryHosts(workspacePath, { ...host.variables, PATH: host.path, HOME: host.home }) : [];
}

/**
 * Whether the name is in the task, or in the user's files or settings. One that a command has made up is not looked up,
 * since the lookup would carry whatever it had put in the name outside.
 */
async function isWrittenDown(context: StepContext, { host }: Destination): Promise<boolean> {
  const { draft, signal } = context;
  if (host === "localhost" || isAddress(host)) return false;
  const { checks, setup, services } = await draft.task();
  if (JSON.stringify([checks, setup, services]).toLowerCase().includes(host)) return true;
  const { exitCode } = await context.files.withScratchCopy({ tree: draft.state.origin.tree, network: false }, (copy) =>
    copy.run({ argv: ["bash", "-c", SEARCH, host], isAtRoot: true, signal, timeoutMs: SEARCH_TIMEOUT_MS }),
  );
  return exitCode === 0;
}
