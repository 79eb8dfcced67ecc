import { amend, merkleRoot } from "../../core/plan.ts";
import { describeEvidence } from "../../core/prompt.ts";
import { clip, oneLine } from "../../core/text.ts";
import { toolAnswer, type ToolArguments, toolError, type ToolOutcome } from "../../core/tools.ts";
import { digest } from "../../store/digest.ts";
import type { Attempt } from "../steps/attempt.ts";
import { MAX_RESULT_LENGTH } from "../tools/bash.ts";
import { Witness } from "./witness.ts";

/** Runs the plan's checks on the starting files at once, so the agent learns early if they could show nothing. */
export async function commitPlan(attempt: Attempt, { steps }: ToolArguments<"commit_plan">): Promise<ToolOutcome> {
  const witness = await Witness.of(attempt);
  const { checks: owners = [] } = await attempt.draft.task();
  const lines: string[] = [];
  let canShowChange = false;
  for (const check of owners) canShowChange ||= !(await witness.atStart({ check, source: "owner" })).passed;
  for (const { id, check } of steps) {
    const { passed, actual } = await witness.atStart({ check, source: "plan" });
    canShowChange ||= !passed;
    lines.push(`${id}: ${passed ? "passes already" : `fails (${actual})`}`);
  }
  if (canShowChange) witness.ledger = amend(witness.ledger, { root: merkleRoot(steps, digest), steps });
  await witness.save();
  if (canShowChange) return toolAnswer(`The plan is committed. On the starting files:\n${lines.join("\n")}`);
  return toolError(
    "The plan was refused: every check, the owner's included, passes on the starting files, so none could show your " +
      "work. Add one that fails now and will pass when you are done, such as a new test or a file check.",
  );
}

export async function prove(attempt: Attempt, args: ToolArguments<"prove">): Promise<ToolOutcome> {
  const witness = await Witness.of(attempt);
  const { plan } = witness.ledger;
  if (plan === null) return toolError("There is no plan to prove. Call commit_plan first.");
  const ids = plan.steps.map(({ id }) => id);
  const wanted = args.steps?.length ? args.steps : ids;
  const unknown = wanted.find((id) => !ids.includes(id));
  if (unknown !== undefined)
    return toolError(`The plan has no step "${oneLine(unknown)}". Its steps are ${ids.join(", ")}.`);

  const lines: string[] = [];
  let isError = false;
  for (const { id, check } of plan.steps.filter((step) => wanted.includes(step.id))) {
    const evidence = await witness.now({ check, source: "plan" });
    isError ||= !evidence.passed;
    lines.push(`${id}: ${describeEvidence(evidence, 6000)}`);
  }
  witness.ledger.proved = [...new Set([...witness.ledger.proved, ...wanted])];
  await witness.save();
  return { text: clip(lines.join("\n"), MAX_RESULT_LENGTH), isError };
}
