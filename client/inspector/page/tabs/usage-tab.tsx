import type { UsageSample } from "../../../../core/inspection.ts";
import type { RunInfo } from "../../../../core/run/run.ts";
import type { Usage } from "../../../../core/task/limits.ts";
import { compact, dollars, percent, span } from "../components/format.ts";
import { Empty, Loaded } from "../components/parts.tsx";
import { useQuery } from "../state/live.ts";
import { Chart, type Point } from "./chart.tsx";

export function UsageTab({ run }: { run: RunInfo }) {
  const query = useQuery<UsageSample[]>(`/runs/${run.id}/usage?head=${run.head}`, { keep: true });
  const { usage } = run;
  const totals = [
    ["Tokens in", compact(usage.inputTokens)],
    ["Tokens out", compact(usage.outputTokens)],
    ["Cache hits", percent(usage.cacheReadTokens, usage.inputTokens)],
    ["Cost", dollars(usage.cost)],
    ["Model turns", usage.turns.toLocaleString("en")],
    ["Active time", span(usage.activeMs)],
  ];
  return (
    <div class="pane">
      <dl class="totals">
        {totals.map(([label, value]) => (
          <div>
            <dt>{label}</dt>
            <dd>{value}</dd>
          </div>
        ))}
      </dl>
      {usage.inputTokens + usage.outputTokens === 0 ? (
        <Empty title="No tokens have been counted">
          <p>A scripted model uses none, an MCP client does not report its own, and a fork starts from zero.</p>
        </Empty>
      ) : (
        <Loaded query={query}>{(samples) => <Charts run={run} samples={samples} />}</Loaded>
      )}
    </div>
  );
}

function Charts({ run, samples }: { run: RunInfo; samples: UsageSample[] }) {
  // What was used between each sample and the one before it, where the model was called at all.
  const stretches = samples.flatMap(({ seq, usage }, index) => {
    const earlier = samples[index - 1]?.usage ?? usage;
    const used = (key: keyof Usage) => (usage[key] ?? 0) - (earlier[key] ?? 0);
    return used("inputTokens") > 0 ? [{ seq, used, turns: Math.max(used("turns"), 1) }] : [];
  });
  const perTurn = (values: (used: (key: keyof Usage) => number) => number[]): Point[] =>
    stretches.map(({ seq, used, turns }) => ({ seq, values: values(used).map((value) => value / turns) }));
  const common = { run: run.id, first: samples[0]?.seq ?? 0, last: samples.at(-1)?.seq ?? 0 };
  return (
    <div class="charts">
      <Chart
        {...common}
        title="Prompt tokens per turn"
        shape="bars"
        series={["read from cache", "written to cache", "not cached"]}
        format={compact}
        points={perTurn((used) => [
          used("cacheReadTokens"),
          used("cacheWriteTokens"),
          used("inputTokens") - used("cacheReadTokens") - used("cacheWriteTokens"),
        ])}
      />
      <Chart
        {...common}
        title="Cache hits"
        shape="line"
        series={["of the prompt"]}
        format={(share) => percent(share, 1)}
        points={stretches.map(({ seq, used }) => ({ seq, values: [used("cacheReadTokens") / used("inputTokens")] }))}
      />
      <Chart
        {...common}
        title="Output tokens per turn"
        shape="bars"
        series={["output"]}
        format={compact}
        points={perTurn((used) => [used("outputTokens")])}
      />
      {run.usage.cost === undefined ? (
        <Empty title="No cost to plot">
          <p>Drover knows no price for this model.</p>
        </Empty>
      ) : (
        <Chart
          {...common}
          title="Cost so far"
          shape="line"
          series={["US dollars"]}
          format={dollars}
          points={samples.map(({ seq, usage }) => ({ seq, values: [usage.cost ?? 0] }))}
        />
      )}
    </div>
  );
}
