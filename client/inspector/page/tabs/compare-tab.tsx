import type { InspectedStep } from "../../../../core/inspection.ts";
import type { Lane } from "../../api.ts";
import { Diff } from "../components/diff.tsx";
import { compact, dollars, modelName, shortId, span } from "../components/format.ts";
import { Loaded, Section, Status } from "../components/parts.tsx";
import { useQuery } from "../state/live.ts";
import { go, hrefOf, numberOf, type Ref, type RunRoute } from "../state/route.ts";
import { StepBody } from "./step-detail.tsx";

export function CompareTab({ lanes, route, head }: { lanes: Lane[]; route: RunRoute; head: number }) {
  const { from } = route;
  const to = { run: route.run, at: route.seq };
  const show = (first: Ref | undefined, { run, at }: Ref) => go(hrefOf({ run, tab: "compare", seq: at, from: first }));
  // A head is named by its number, so that the diff is fetched again when it moves.
  const pinned = from && { ...from, at: from.at ?? lanes.find(({ run }) => run.id === from.run)?.run.head };
  return (
    <div class="pane">
      <div class="sides">
        <Side label="From" lanes={lanes} point={from} onPick={(point) => show(point, to)} />
        <button class="plain" aria-label="Swap" title="Swap" disabled={!from} onClick={() => from && show(to, from)}>
          ⇄
        </button>
        <Side label="To" lanes={lanes} point={to} onPick={(point) => point && show(from, point)} />
      </div>
      <Section title="Files" note="a click in the graph picks the step to compare to">
        <Diff to={{ run: to.run, at: to.at ?? head }} from={pinned} />
      </Section>
    </div>
  );
}

interface SideProps {
  label: "From" | "To";
  lanes: Lane[];
  point: Ref | undefined;
  onPick: (point: Ref | undefined) => void;
}

function Side({ label, lanes, point, onPick }: SideProps) {
  const run = lanes.find((lane) => lane.run.id === point?.run)?.run;
  const seq = point?.at ?? run?.head;
  return (
    <div class="side card">
      <div class="toolbar">
        <strong>{label}</strong>
        <select
          aria-label={`${label} run`}
          value={point?.run ?? ""}
          onChange={({ currentTarget: { value } }) => onPick(value ? { run: value } : undefined)}
        >
          {label === "From" && <option value="">your files, as the run took them in</option>}
          {point && !run && <option value={point.run}>{point.run}</option>}
          {lanes.map(({ run: { id, name }, steer }) => (
            <option value={id}>{`${shortId(id)} ${steer ?? name}`}</option>
          ))}
        </select>
        {point && (
          <input
            key={`${point.run}@${point.at}`}
            type="number"
            min={0}
            max={run?.head}
            aria-label={`${label} step`}
            placeholder="head"
            defaultValue={point.at?.toString()}
            onChange={({ currentTarget }) =>
              currentTarget.reportValidity() && onPick({ run: point.run, at: numberOf(currentTarget.value) })
            }
          />
        )}
      </div>
      {run && (
        <p class="muted">
          <Status status={run.status} /> {modelName(run.model)} · {span(run.usage.activeMs)} ·{" "}
          {compact(run.usage.inputTokens + run.usage.outputTokens)} tokens
          {run.usage.cost !== undefined && ` · ${dollars(run.usage.cost)}`}
        </p>
      )}
      {point && seq !== undefined && <StepAt run={point.run} seq={seq} />}
    </div>
  );
}

function StepAt({ run, seq }: { run: string; seq: number }) {
  return (
    <Loaded query={useQuery<InspectedStep>(`/runs/${run}/steps/${seq}`, { keep: true })}>
      {(step) => (
        <details>
          <summary>{`Step ${step.seq}: ${step.kind === "tool" ? step.intent.tool : step.kind}`}</summary>
          <StepBody key={step.hash} run={run} step={step} />
        </details>
      )}
    </Loaded>
  );
}
