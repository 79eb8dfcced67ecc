import { useState } from "preact/hooks";
import type { StatePage } from "../../../../core/inspection.ts";
import type { AuditEntry } from "../../../../core/shared-state.ts";
import { oneLine } from "../../../../core/text.ts";
import { clock, shortId } from "../components/format.ts";
import { Empty, Loaded, Section, Table, Text } from "../components/parts.tsx";
import { useQuery } from "../state/live.ts";
import { hrefOf } from "../state/route.ts";
import { withQuery } from "../state/session.ts";

export function StateTab({ run }: { run: string }) {
  const [before, setBefore] = useState<number>();
  const query = useQuery<StatePage | null>(withQuery(`/runs/${run}/state`, { before }), { isLive: true, keep: true });
  return (
    <div class="pane">
      <Loaded query={query}>
        {(state) =>
          state === null ? (
            <Empty title="This run has no shared state">
              <p>
                A task joins a team's scope with <code>{"state: { scope: NAME }"}</code>. Its fields and their history
                are then shown here.
              </p>
            </Empty>
          ) : (
            <>
              <Values state={state} />
              <Section title="History" note="of the whole scope, newest first">
                <History events={state.history} run={run} />
                <div class="buttons">
                  {before !== undefined && <button onClick={() => setBefore(undefined)}>Newest</button>}
                  {state.older !== undefined && <button onClick={() => setBefore(state.older)}>Older</button>}
                </div>
              </Section>
            </>
          )
        }
      </Loaded>
    </div>
  );
}

function Values({ state: { scope, tenant, role, isPrivate, fields } }: { state: StatePage }) {
  const facts = [
    `${tenant} / ${scope}`,
    role && `this run is the ${role}`,
    isPrivate && "its writes are private until it is applied",
  ];
  return (
    <Section title="Fields" note={facts.filter(Boolean).join(" · ")}>
      <Table columns={["Field", ["Version", "number"], ["Value", "wide"]]}>
        {fields.map(({ key, description, isSensitive, value, version, absent }) => (
          <tr key={key}>
            <td class="mono" title={description}>
              {key}
            </td>
            <td class="number">{version}</td>
            <td class="value">
              {absent || isSensitive ? (
                <span class="faint">{absent ?? "[sensitive]"}</span>
              ) : (
                <Text text={JSON.stringify(value, null, 2)} />
              )}
            </td>
          </tr>
        ))}
      </Table>
    </Section>
  );
}

function History({ events, run: own }: { events: AuditEntry[]; run: string }) {
  return (
    <Table columns={["Time", "Who", "Step", "Did", "Field", ["Version", "number"], ["Value", "wide"]]}>
      {events.map(({ position, at, role, actor, run, seq, operation, branch, key, version, value, refusal }) => (
        <tr key={position} class={run === own ? "own" : undefined}>
          <td class="muted">{clock(at)}</td>
          <td title={actor}>{role ?? actor}</td>
          <td class="mono">
            {run && (
              <a href={hrefOf({ run, seq: seq ?? undefined })}>{`${shortId(run)}${seq === null ? "" : `@${seq}`}`}</a>
            )}
          </td>
          <td>
            {operation} {branch && <small>on a fork</small>}
          </td>
          <td class="mono">{key}</td>
          <td class="number">{version}</td>
          <td class="wide mono">
            {refusal ? (
              <span class="bad">refused: {refusal}</span>
            ) : (
              value !== undefined && oneLine(JSON.stringify(value), 400)
            )}
          </td>
        </tr>
      ))}
    </Table>
  );
}
