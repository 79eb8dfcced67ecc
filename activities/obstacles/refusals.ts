import type { ToolOutcome } from "../../core/run/tool-call.ts";
import { grantedHosts } from "../../core/sandbox/grants.ts";
import { grantFlags, type Needs } from "../../core/sandbox/obstacles.ts";
import type { StepContext } from "../step/context.ts";
import { siteOf } from "../workspace/policy.ts";
import { explainRefusals } from "./file-errors.ts";
import { withoutPrivate } from "./private.ts";

const MAX_REFUSALS = 5;
const NO_REGISTRY = "Packages cannot be fetched. The task's owner can allow that with --registries.";

/** What the sandbox refused a step, in words for the model and as grants for the owner. */
export async function refusalsOf(
  { draft, position, outside, worker }: StepContext,
  result: ToolOutcome,
): Promise<Pick<ToolOutcome, "refusals" | "needs">> {
  const { grants = {} } = await draft.task();
  const { text, exitCode, isError } = result;
  const isUnexplained =
    result.fate === undefined && result.refusals === undefined && (isError || Boolean(result.stderr));
  const circumstances = { grants, site: siteOf(position.run.spec), confinement: draft.state.confinement, exitCode };
  const files = isUnexplained ? explainRefusals(text, circumstances) : [];
  const lacksPackage =
    isError &&
    grantedHosts(grants).length === 0 &&
    (await import("../../store/ecosystems/index.ts")).missingPackageIn(text) !== undefined;
  const refusals = firstFew([
    ...(result.refusals ?? []),
    ...(lacksPackage ? [NO_REGISTRY] : []),
    ...outside.connections.map(({ refusal }) => refusal),
    ...files.map((file) => file.text),
  ]);
  const asked: Needs = {
    registries: lacksPackage || undefined,
    network: firstFew(outside.connections.map(({ missingRule }) => missingRule)),
    read: firstFew(files.map(({ read }) => read)),
  };
  const { needs } = withoutPrivate(asked, { user: circumstances.site.host.home, drover: worker.settings.home });
  return { refusals, needs: grantFlags(needs) === "" ? undefined : needs };
}

function firstFew(items: (string | undefined)[]): string[] | undefined {
  const distinct = [...new Set(items)].filter((item) => item !== undefined);
  return distinct.length > 0 ? distinct.slice(0, MAX_REFUSALS) : undefined;
}
