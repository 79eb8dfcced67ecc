import type { Proof, Proofs } from "../../../../core/inspection.ts";
import type { RunInfo } from "../../../../core/run/run.ts";
import { Empty, Fields, Loaded, Section, Table, Text } from "../components/parts.tsx";
import { EvidenceView, VerdictView } from "../components/verdict.tsx";
import { useQuery } from "../state/live.ts";

export function PlanTab({ run }: { run: RunInfo }) {
  const query = useQuery<Proofs>(`/runs/${run.id}/proofs?head=${run.head}`, { keep: true });
  const { verdict, summary, output } = run;
  return (
    <div class="pane">
      {verdict && (
        <Section title={verdict.status === run.status ? "Verdict" : "Last verdict"}>
          <VerdictView verdict={verdict} />
        </Section>
      )}
      <Loaded query={query}>{(proofs) => <ProofTable run={run.id} {...proofs} />}</Loaded>
      {verdict?.status === run.status && summary && (
        <Section title="The agent says">
          <Text text={summary} isProse />
        </Section>
      )}
      {output !== undefined && (
        <Section title="Output">
          <Fields value={output} />
        </Section>
      )}
    </div>
  );
}

function ProofTable({ run, root, proofs, withdrawn }: Proofs & { run: string }) {
  if (proofs.length === 0) {
    return (
      <Empty title="No plan and no checks">
        <p>An agent commits a plan before it changes anything. One that only looks needs none.</p>
      </Empty>
    );
  }
  return (
    <>
      <Section
        title="Plan and proofs"
        note={root ? <span class="mono">{root.slice(0, 12)}</span> : "no plan has been committed"}
      >
        <Table class="proofs" columns={["Promise", "At the start", "Proof"]}>
          {proofs.map((proof) => (
            <ProofRow run={run} proof={proof} />
          ))}
        </Table>
      </Section>
      {withdrawn.length > 0 && (
        <Section title="Withdrawn from the plan">
          {withdrawn.map(({ id, goal, description }) => (
            <p>
              <span class="warn">{id}</span> {goal} <code>{description}</code>
            </p>
          ))}
        </Section>
      )}
    </>
  );
}

function ProofRow({ run, proof }: { run: string; proof: Proof }) {
  const { id, goal, check, description, expected, atStart, latest } = proof;
  return (
    <tr>
      <td>
        <p>
          <strong>{goal ?? "Your check"}</strong> <small>{id}</small>
        </p>
        <details>
          <summary class="mono">{description}</summary>
          <Fields value={check} />
        </details>
        <small>expects {expected}</small>
      </td>
      <td>{atStart ? <EvidenceView run={run} evidence={atStart} /> : <span class="faint">not run</span>}</td>
      <td>
        {latest ? <EvidenceView run={run} evidence={latest} /> : <span class="faint">not proved yet</span>}
        {latest?.isCurrent === false && <small class="warn">This was seen on other files than the present ones.</small>}
      </td>
    </tr>
  );
}
