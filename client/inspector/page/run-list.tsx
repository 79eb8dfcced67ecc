import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { RunRow } from "../api.ts";
import { ago, clock, compact, dollars, modelName, shortId, span, type Tone, toneOf } from "./components/format.ts";
import { Empty, Loaded, Status, Table, useTitle } from "./components/parts.tsx";
import { useKeys } from "./state/keys.ts";
import { useQuery } from "./state/live.ts";
import { go, hrefOf } from "./state/route.ts";
import { inTreeOrder, type Placed } from "./tree.ts";

const PAGE = 100;
const MAX_INDENT = 6;
const NUMBER_COLUMNS = ["Steps", "Tokens", "Cost", "Time", "Updated"].map((title) => [title, "number"] as const);
const FILTERS: [label: string, tones: Tone[]][] = [
  ["All", ["warn", "busy", "good", "bad", "quiet"]],
  ["Needs you", ["warn"]],
  ["Running", ["busy"]],
  ["Passed", ["good"]],
  ["Not passed", ["bad", "quiet"]],
];

export function RunList() {
  const [limit, setLimit] = useState(PAGE);
  const query = useQuery<RunRow[]>(`/runs?limit=${limit}`, { isLive: true, keep: true });
  useTitle("Runs");
  return (
    <main class="runs">
      <Loaded query={query}>
        {(runs) => (
          <>
            {runs.length === 0 ? <NoRuns /> : <Runs runs={runs} />}
            {runs.length === limit && (
              <button class="more" onClick={() => setLimit(limit + PAGE)}>
                These are the newest {limit}. Load older runs
              </button>
            )}
          </>
        )}
      </Loaded>
    </main>
  );
}

function NoRuns() {
  return (
    <Empty title="No runs yet">
      <p>Start one, and it appears here as it goes.</p>
      <pre class="block">{'drover run "Fix the failing test" --check "npm test"'}</pre>
      <p>
        Or watch the gate turn back a scripted agent, with no key: <code>drover demo</code>
      </p>
    </Empty>
  );
}

function Runs({ runs }: { runs: RunRow[] }) {
  const [text, setText] = useState("");
  const [filter, setFilter] = useState(0);
  const [cursor, setCursor] = useState<string>();
  const search = useRef<HTMLInputElement>(null);
  const found = runs.filter((run) =>
    [run.id, run.name, run.model, ...labelsOf(run)].join(" ").toLowerCase().includes(text.toLowerCase()),
  );
  const groups = FILTERS.map(([label, tones]) => ({
    label,
    members: found.filter(({ status }) => tones.includes(toneOf(status))),
  }));
  const rows = inTreeOrder(groups[filter]?.members ?? [], (run) => run);
  const move = (by: number) => () => {
    const index = rows.findIndex(({ item }) => item.id === cursor);
    setCursor(rows[Math.max(index + by, 0)]?.item.id ?? cursor);
  };
  useKeys({ j: move(1), k: move(-1), ArrowDown: move(1), ArrowUp: move(-1), "/": () => search.current?.focus() });
  return (
    <>
      <div class="toolbar">
        <h1>Runs</h1>
        {groups.map(({ label, members }, index) => (
          <button class="chip" aria-pressed={index === filter} onClick={() => setFilter(index)}>
            {label} <small>{members.length}</small>
          </button>
        ))}
        <input
          ref={search}
          class="push"
          type="search"
          aria-label="Filter"
          placeholder="Filter by task, id, model or label"
          onInput={(event) => setText(event.currentTarget.value)}
          onKeyDown={({ key }) => key === "Enter" && rows[0] && go(hrefOf({ run: rows[0].item.id }))}
        />
      </div>
      <Table columns={[["Task", "wide"], "Status", "Run", "Model", ...NUMBER_COLUMNS]}>
        {rows.map((row) => (
          <Row key={row.item.id} row={row} hasCursor={row.item.id === cursor} />
        ))}
      </Table>
      {rows.length === 0 && <Empty title="No run matches" />}
    </>
  );
}

function Row({ row: { item: run, depth }, hasCursor }: { row: Placed<RunRow>; hasCursor: boolean }) {
  const link = useRef<HTMLAnchorElement>(null);
  useLayoutEffect(() => (hasCursor ? link.current?.focus() : undefined), [hasCursor]);
  const { usage, parent } = run;
  return (
    <tr class="linked">
      <td class="wide">
        <a ref={link} href={hrefOf({ run: run.id })} style={{ paddingLeft: `${Math.min(depth, MAX_INDENT) * 16}px` }}>
          {depth > 0 && <span class="faint">↳ </span>}
          {run.name}
          {parent && <small>{` ${run.relation} of ${shortId(parent.run)}@${parent.seq}`}</small>}
          {depth === 0 && labelsOf(run).map((label) => <small>{label}</small>)}
        </a>
      </td>
      <td>
        <Status status={run.status} />
      </td>
      <td class="mono muted id">{shortId(run.id)}</td>
      <td class="muted">{modelName(run.model)}</td>
      <td class="number">{run.head.toLocaleString("en")}</td>
      <td class="number">{compact(usage.inputTokens + usage.outputTokens)}</td>
      <td class="number">{dollars(usage.cost)}</td>
      <td class="number">{span(usage.activeMs)}</td>
      <td class="number muted" title={clock(run.updatedAt)}>
        {ago(run.updatedAt)}
      </td>
    </tr>
  );
}

function labelsOf({ labels }: RunRow): string[] {
  return Object.entries(labels).map(([name, value]) => `${name}=${value}`);
}
