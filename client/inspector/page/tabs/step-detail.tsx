import type { ComponentChildren } from "preact";
import type { InspectedStep } from "../../../../core/inspection.ts";
import type { AssistantMessage } from "../../../../core/model/message.ts";
import type { ContentOf, Step } from "../../../../core/run/step.ts";
import type { ToolIntent, ToolOutcome } from "../../../../core/run/tool-call.ts";
import type { Connection } from "../../../../core/sandbox/hosts.ts";
import { shortId } from "../../../../core/text.ts";
import { Diff } from "../components/diff.tsx";
import { clock, compact, dollars, modelName, percent } from "../components/format.ts";
import { Fields, Loaded, Section, Text } from "../components/parts.tsx";
import { EvidenceView, VerdictView } from "../components/verdict.tsx";
import { useQuery } from "../state/live.ts";
import { parsePrintable } from "../state/session.ts";

/** `children` are its buttons. */
export function StepDetail({ run, seq, children }: { run: string; seq: number; children: ComponentChildren }) {
  const query = useQuery<InspectedStep>(`/runs/${run}/steps/${seq}`, { keep: true });
  return (
    <Loaded query={query}>
      {(step) => (
        <>
          <header class="toolbar">
            <h2>
              Step {step.seq} <span class="muted">{step.kind === "tool" ? step.intent.tool : step.kind}</span>
            </h2>
            <small class="summary" title={step.hash}>
              {clock(step.committedAt)} · <span class="mono">{step.hash.slice(0, 8)}</span>
            </small>
            <span class="push" />
            {children}
          </header>
          <div key={step.hash}>
            {step.changedFiles && (
              <Section title="Files">
                <Diff to={{ run, at: step.seq }} from={{ run, at: step.seq - 1 }} />
              </Section>
            )}
            <StepBody run={run} step={step} />
          </div>
        </>
      )}
    </Loaded>
  );
}

export function StepBody({ run, step }: { run: string; step: Step }) {
  switch (step.kind) {
    case "model":
      return <Turn outcome={step.outcome} />;
    case "setup":
    case "tool":
    case "compensate":
      return <Call intent={step.intent} outcome={step.outcome} />;
    case "verify": {
      const { verdict } = step.outcome;
      if (!verdict) return <Call intent={step.intent} outcome={step.outcome} />;
      return (
        <>
          <Filled title="The agent's claim" value={step.intent.args} />
          <Section title="Verdict">
            <VerdictView verdict={verdict} />
          </Section>
        </>
      );
    }
    case "hold":
      return <Filled title={`Held for approval: ${step.intent.tool}`} value={step.intent.args} />;
    case "accept":
      return <VerdictView verdict={step.outcome.verdict} />;
    case "baseline": {
      const { evidence, reusedFrom, confinement, mcp } = step.outcome;
      return (
        <>
          <Section title="The owner's checks, before any change">
            {evidence.length === 0 && <p class="muted">The task has none.</p>}
            {reusedFrom && <p class="muted">Reused from run {shortId(reusedFrom)}, which had the same files.</p>}
            {evidence.map((record) => (
              <EvidenceView run={run} evidence={record} />
            ))}
          </Section>
          <Section title="Sandbox">{`${confinement.backend}: ${confinement.mechanisms.join(", ")}`}</Section>
          {mcp && (
            <Section title="MCP tools">
              <Text text={mcp.tools.join("\n")} />
              {mcp.notes.map((note) => (
                <p class="warn">{note}</p>
              ))}
            </Section>
          )}
        </>
      );
    }
    case "erased":
      return (
        <p class="muted">This step ({step.intent.was}) was erased with the sensitive state that its run had used.</p>
      );
    default:
      return (
        <>
          <Filled title="Intent" value={step.intent} />
          <Filled title="Outcome" value={step.outcome} />
        </>
      );
  }
}

/** Nothing, if there is nothing in it. */
function Filled({ title, value }: { title: string; value: unknown }) {
  const entries: [string, unknown][] =
    typeof value === "object" && value !== null ? Object.entries(value) : [["value", value]];
  const filled = entries.filter(([, item]) => !Array.isArray(item) || item.length > 0);
  if (filled.length === 0) return null;
  return (
    <Section title={title}>
      <Fields value={Object.fromEntries(filled)} />
    </Section>
  );
}

function Turn({ outcome: { message, usage, stop, notes } }: { outcome: ContentOf<"model">["outcome"] }) {
  const facts = [
    modelName(message.model),
    `${compact(usage.inputTokens)} in`,
    usage.inputTokens > 0 && `${percent(usage.cacheReadTokens, usage.inputTokens)} cached`,
    `${compact(usage.outputTokens)} out`,
    usage.cost !== undefined && dollars(usage.cost),
    `stop: ${stop}`,
  ];
  return (
    <>
      {message.parts.map((part) => (
        <Part part={part} />
      ))}
      {notes?.map((note) => (
        <p class="section warn">{note}</p>
      ))}
      <Section title="Usage">
        <span class="muted">{facts.filter(Boolean).join(" · ")}</span>
      </Section>
    </>
  );
}

function Part({ part }: { part: AssistantMessage["parts"][number] }) {
  if (part.type === "tool_call") {
    return (
      <Section title="Calls" note={<span class="mono">{part.name}</span>}>
        <Fields value={argumentsOf(part.arguments)} />
      </Section>
    );
  }
  if (part.text.trim() === "") return null;
  return (
    <Section title={part.type === "text" ? "Says" : "Thinks"}>
      <Text text={part.text} isProse />
    </Section>
  );
}

/** A model's arguments may not be JSON. */
function argumentsOf(text: string): unknown {
  try {
    return parsePrintable(text);
  } catch {
    return text;
  }
}

function Call({ intent, outcome }: { intent: ToolIntent; outcome: ToolOutcome }) {
  const { isError, exitCode, timedOut, exceeded, fate, refusals = [], connections = [] } = outcome;
  const facts = [
    exitCode !== undefined && `exit ${exitCode}`,
    timedOut && "timed out",
    exceeded && `over the limit on ${exceeded}`,
    fate === "unknown" ? "cut short: it may or may not have taken effect" : fate,
  ];
  const note = facts.filter(Boolean).join(", ") || (isError ? "error" : "");
  return (
    <>
      <Filled title="Intent" value={intent.args} />
      <Section title="Outcome" note={<span class={isError ? "bad" : "good"}>{note}</span>}>
        <Text text={outcome.text} />
        {refusals.map((refusal) => (
          <p class="warn">{refusal}</p>
        ))}
      </Section>
      {outcome.stack && (
        <Section title="Stack">
          <Text text={outcome.stack} />
        </Section>
      )}
      {connections.length > 0 && (
        <Section title="Connections">
          <Text text={connections.map(describeConnection).join("\n")} />
        </Section>
      )}
    </>
  );
}

function describeConnection({ method, protocol, host, port, path = "", status, refusal, failure }: Connection): string {
  return `${method ?? protocol} ${host}:${port}${path}  ${refusal ?? failure ?? status ?? ""}`;
}
