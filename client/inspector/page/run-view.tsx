import { useState } from "preact/hooks";
import { hasEnded } from "../../../core/run/status.ts";
import { describeBase, plural } from "../../../core/text.ts";
import type { RunPage } from "../api.ts";
import { ActionDialog, type Asking, useAction } from "./components/actions.tsx";
import { compact, dollars, modelName, span } from "./components/format.ts";
import { Empty, Message, Problem, Status, useTitle } from "./components/parts.tsx";
import { ForkGraph } from "./fork-graph.tsx";
import { HoldCard } from "./hold-card.tsx";
import { useKeys } from "./state/keys.ts";
import { useQuery } from "./state/live.ts";
import { go, hrefOf, type RunRoute, type Tab, TABS } from "./state/route.ts";
import { CompareTab } from "./tabs/compare-tab.tsx";
import { PlanTab } from "./tabs/plan-tab.tsx";
import { StateTab } from "./tabs/state-tab.tsx";
import { StepsTab } from "./tabs/steps-tab.tsx";
import { UsageTab } from "./tabs/usage-tab.tsx";

export function RunView({ route }: { route: RunRoute }) {
  const { data: page, error } = useQuery<RunPage>(`/runs/${route.run}`, { isLive: true });
  if (page) return <Run key={page.run.id} page={page} route={{ ...route, run: page.run.id }} />;
  if (error === undefined) return <p class="loading">Loading…</p>;
  return (
    <Empty title="This run cannot be shown">
      <Problem text={error} />
      <a href="/">See all runs</a>
    </Empty>
  );
}

function Run({ page, route }: { page: RunPage; route: RunRoute }) {
  const { run, lanes } = page;
  const [asking, ask] = useState<Asking>();
  const tabHref = (tab: Tab) => hrefOf({ run: run.id, tab, seq: tab === route.tab ? route.seq : undefined });
  useTitle(`${run.pending ? "● " : ""}${run.name}`);
  useKeys(Object.fromEntries(TABS.map((tab, index) => [index + 1, () => go(tabHref(tab))])));
  return (
    <main class="run">
      <Header page={page} ask={ask} />
      {run.pending && <HoldCard key={run.pending.id} run={run.id} pending={run.pending} ask={ask} />}
      <ForkGraph lanes={lanes} route={route} />
      <nav class="tabs" aria-label="Views">
        {TABS.map((tab) => (
          <a href={tabHref(tab)} aria-current={tab === route.tab ? "page" : undefined}>
            {tab.charAt(0).toUpperCase() + tab.slice(1)}
          </a>
        ))}
      </nav>
      {route.tab === "steps" && <StepsTab page={page} seq={route.seq} ask={ask} />}
      {route.tab === "compare" && <CompareTab lanes={lanes} route={route} head={run.head} />}
      {route.tab === "plan" && <PlanTab run={run} />}
      {route.tab === "state" && <StateTab run={run.id} />}
      {route.tab === "usage" && <UsageTab run={run} />}
      {asking && <ActionDialog run={run.id} asking={asking} onClose={() => ask(undefined)} />}
    </main>
  );
}

function Header({ page: { run, activity, temporalUrl }, ask }: { page: RunPage; ask: (asking: Asking) => void }) {
  const { perform, isBusy, error } = useAction(run.id);
  const { usage, status } = run;
  const isLive = !hasEnded(status);
  const steer = () => ask({ type: "steer" });
  const isPausing = isBusy || run.queued?.some(({ type }) => type === "pause");
  const toggle = () => void perform({ type: status === "paused" ? "resume" : "pause" });
  useKeys({ s: isLive && !run.base && steer, p: isLive && !isPausing && toggle });
  const facts = [
    run.base ? `base ${describeBase(run.base)}` : modelName(run.model),
    plural(run.head, "step"),
    span(usage.activeMs),
    !run.base && `${compact(usage.inputTokens + usage.outputTokens)} tokens`,
    usage.cost !== undefined && dollars(usage.cost),
  ];
  const summary = run.verdict?.status === status ? run.verdict.summary : (run.summary ?? activity?.summary);
  return (
    <header class="run-header">
      <div class="toolbar">
        <h1 title={run.name}>{run.name}</h1>
        <Status status={status} />
        <span class="push" />
        {isLive && (
          <>
            {!run.base && <button onClick={steer}>Steer</button>}
            <button onClick={toggle} disabled={isPausing}>
              {status === "paused" ? "Resume" : isPausing ? "Pausing…" : "Pause"}
            </button>
            <button onClick={() => ask({ type: "cancel" })}>Cancel run</button>
          </>
        )}
        {temporalUrl && (
          <a class="button" href={temporalUrl} target="_blank" rel="noreferrer">
            Temporal ↗
          </a>
        )}
      </div>
      <div class="toolbar">
        <span class="summary" title={summary}>
          <Message text={summary ?? ""} />
        </span>
        <span class="facts push" title={run.workspace}>
          {facts.filter(Boolean).join(" · ")}
        </span>
      </div>
      {run.queued && (
        <ol class="queued" aria-label="Queued">
          {run.queued.map(({ type, text }) => (
            <li>{`Queued: ${type}${text ? `: ${text}` : ""}`}</li>
          ))}
        </ol>
      )}
      {activity?.setback && <Problem text={`Trying again: ${activity.setback}`} />}
      {error && <Problem text={error} />}
    </header>
  );
}
