import { createHmac, randomBytes } from "node:crypto";
import { statSync } from "node:fs";
import { hostname } from "node:os";
import type { Evidence } from "../../core/gate/check.ts";
import { failuresOf } from "../../core/gate/test-results.ts";
import type { Hash } from "../../core/json.ts";
import { readablePaths } from "../../core/sandbox/grants.ts";
import { digest } from "../../store/blobs/hash.ts";
import { EMPTY_TREE } from "../../store/blobs/trees.ts";
import { findBaseline, offerBaseline, wantsFreshBaseline, withdrawBaselines } from "../../store/trace/baselines.ts";
import { stampGranted, stampToolchains } from "../sandbox/stamps.ts";
import type { StepContext } from "../step/context.ts";
import { siteOf } from "../workspace/site.ts";
import type { EvidenceCollector } from "./collector.ts";

/** A stored digest of a short secret could be searched for its value. This key goes with the worker. */
const SECRETS_KEY = randomBytes(32);
/** Another build of Drover may name tests differently. */
const INSTALLED_AT_MS = statSync(new URL(import.meta.url)).ctimeMs;

/**
 * Shares a baseline between runs on the same files. Only one in which everything passed is shared: a failure at the
 * start is what makes a run `verified`, and its cause may have been mended outside the project since.
 */
export class BaselineReuse {
  private constructor(
    private readonly context: StepContext,
    private readonly collector: EvidenceCollector,
    private readonly conditions: Hash,
  ) {}

  /** Undefined for a baseline that can neither take nor give. Call it before any check has run. */
  static async of(context: StepContext, collector: EvidenceCollector): Promise<BaselineReuse | undefined> {
    const { draft } = context;
    const { checks = [] } = await draft.task();
    const isFirst = draft.tree === draft.state.baseline && Object.keys(collector.ledger.evidence).length === 0;
    if (checks.length === 0 || !isFirst || draft.privacy.keyId) return undefined;
    const conditions = await conditionsOf(context, collector);
    return conditions === undefined ? undefined : new BaselineReuse(context, collector, conditions);
  }

  /** Makes an earlier run's evidence and warm caches this one's. */
  async take(): Promise<{ evidence: Evidence[]; runId: string } | undefined> {
    const { context, collector, conditions } = this;
    const { store, draft, position } = context;
    const wanted = { conditions, tree: draft.tree, ignoresRepository: (await baseOf(context)) !== undefined };
    if (await wantsFreshBaseline(store, position.run)) {
      withdrawBaselines(draft, conditions);
      return undefined;
    }
    const earlier = await findBaseline(store, draft.batch, wanted);
    if (!earlier) return undefined;
    const { tree, runId } = earlier;
    draft.tree = tree;
    draft.record({ baseline: tree });
    const evidence = earlier.evidence.map((each) => ({ ...each, tree }));
    for (const each of evidence) {
      const key = collector.prepare(each.check, "owner").key({ tree, isStart: true });
      collector.ledger.evidence[key] = await draft.batch.putJson(each);
    }
    return { evidence, runId };
  }

  /** Lets later runs take this evidence, if the files alone decided it. */
  offer(evidence: Evidence[]): void {
    const { context, collector, conditions } = this;
    const isClean = (each: Evidence) =>
      each.passed && failuresOf(each.report).length === 0 && !each.obstacles?.length && collector.isOfTreeAlone(each);
    if (!evidence.every(isClean) || collector.ledger.flaky.length > 0 || context.draft.privacy.keyId) return;
    offerBaseline(context.draft, { runId: context.position.run.id, conditions });
  }
}

/** All that the evidence depends on, but for the files. Undefined if that cannot be told. */
async function conditionsOf(context: StepContext, collector: EvidenceCollector): Promise<Hash | undefined> {
  const { draft, position, secrets, files } = context;
  const { checks = [], grants = {}, setup, databases, exclude } = await draft.task();
  const site = siteOf(position.run.spec);
  const granted = stampGranted(readablePaths(grants, site.host.home));
  if (granted === undefined) return undefined;
  const variables = { ...(await secrets.granted()), ...(await secrets.workerOnly()) };
  const hasVariables = Object.keys(variables).length > 0;
  return digest({
    // These cover the limits, the services, what is tolerated and the hidden tests.
    checks: checks.map((check) => collector.prepare(check, "owner").key({ tree: EMPTY_TREE, isStart: true })),
    // Its caches may hold what an earlier run was allowed to see.
    task: { grants, setup, databases, exclude },
    site,
    base: await baseOf(context),
    granted,
    variables: hasVariables ? createHmac("sha256", SECRETS_KEY).update(digest(variables)).digest("hex") : undefined,
    toolchains: stampToolchains(site),
    worker: [hostname(), INSTALLED_AT_MS, await files.confinement()],
  });
}

/**
 * In a run of `drover check` the repository holds the change, so the base's commit stands for it. Not if nothing has
 * changed: the baseline is then the whole verdict.
 */
async function baseOf({ draft, position }: StepContext): Promise<string | undefined> {
  const { change } = await draft.task();
  return change?.before === change?.after ? undefined : position.run.spec.base?.commit;
}
