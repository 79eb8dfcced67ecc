import { useLayoutEffect, useState } from "preact/hooks";
import type { RunPage, StepRow } from "../../api.ts";
import type { Asking } from "../components/actions.tsx";
import { span } from "../components/format.ts";
import { useSize } from "../components/parts.tsx";
import { useKeys } from "../state/keys.ts";
import { useQuery } from "../state/live.ts";
import { go, hrefOf } from "../state/route.ts";
import { StepDetail } from "./step-detail.tsx";

const ROW = 26;
const PAGE = 50;
const TONES: Record<string, string> = {
  bold: "strong",
  dim: "muted",
  cyan: "model",
  green: "good",
  red: "bad",
  yellow: "warn",
};

export function StepsTab({ page, seq, ask }: { page: RunPage; seq?: number; ask: (asking: Asking) => void }) {
  const { id: run, head } = page.run;
  const selected = seq ?? head;
  const select = (to: number | undefined) => () => go(hrefOf({ run, seq: to }), { replace: true });
  const [next, previous] = [select(Math.min(selected + 1, head)), select(Math.max(Math.min(selected - 1, head), 0))];
  const fork = () => ask({ type: "fork", seq: selected });
  const revert = () => ask({ type: "revert", seq: selected });
  const compare = hrefOf({ run, tab: "compare", from: { run, at: selected } });
  useKeys({ j: next, k: previous, g: select(0), G: select(undefined) });
  useKeys({ f: !page.run.base && fork, r: selected < head && revert, c: () => go(compare) });
  const first = page.lanes.find((lane) => lane.run.id === run)?.first ?? 0;
  return (
    <div class="split">
      <StepList run={run} head={head} first={first} selected={selected} />
      <article class="pane" aria-label={`Step ${selected}`}>
        <StepDetail run={run} seq={selected}>
          {!page.run.base && <button onClick={fork}>Fork from here</button>}
          <button onClick={revert} disabled={selected >= head}>
            Revert to here
          </button>
          <a class="button" href={compare}>
            Compare
          </a>
        </StepDetail>
      </article>
    </div>
  );
}

interface ListProps {
  run: string;
  head: number;
  /** Steps before this one are shared with the parent. */
  first: number;
  selected: number;
}

/** Only the pages in view are fetched and drawn, so its cost is the same for a run of any length. */
function StepList(props: ListProps) {
  const { head, selected } = props;
  const { ref, height } = useSize<HTMLElement>();
  const [top, setTop] = useState<number>();
  useLayoutEffect(() => {
    const list = ref.current;
    if (!list || height === 0) return;
    const y = selected * ROW;
    const isFar = y < list.scrollTop - height / 2 || y > list.scrollTop + 1.5 * height;
    list.scrollTop = isFar ? y - height / 2 : Math.min(Math.max(list.scrollTop, y + 2 * ROW - height), y - ROW);
    setTop(list.scrollTop);
  }, [selected, height]);
  const pageAt = (y: number) => Math.floor(Math.min(Math.max(y / ROW, 0), head) / PAGE);
  const [low, high] = top === undefined ? [0, -1] : [pageAt(top - 5 * ROW), pageAt(top + height + 5 * ROW)];
  return (
    <nav class="steps" ref={ref} aria-label="Steps" onScroll={({ currentTarget }) => setTop(currentTarget.scrollTop)}>
      <div style={{ height: `${(head + 1) * ROW}px` }}>
        {Array.from({ length: high - low + 1 }, (_, index) => (
          <Page key={low + index} {...props} from={(low + index) * PAGE} />
        ))}
      </div>
    </nav>
  );
}

function Page({ run, head, first, selected, from }: ListProps & { from: number }) {
  const path = `/runs/${run}/steps?from=${from}&to=${Math.min(from + PAGE - 1, head)}`;
  const { data: rows = [], error } = useQuery<StepRow[]>(path, { keep: true });
  return (
    <div class="page" style={{ top: `${from * ROW}px` }}>
      {rows.map((row) => (
        <a
          key={row.seq}
          href={hrefOf({ run, seq: row.seq })}
          class={row.seq < first ? "row shared" : "row"}
          aria-current={row.seq === selected ? "step" : undefined}
          tabIndex={row.seq === selected ? 0 : -1}
        >
          <span class="seq">{row.seq}</span>
          <Headline row={row} />
          {row.changedFiles && (
            <span class="delta" title="Changed files">
              ±
            </span>
          )}
          <span class="elapsed">{row.elapsedMs !== undefined && span(row.elapsedMs)}</span>
        </a>
      ))}
      {rows.length === 0 && error && <p class="problem">{error}</p>}
    </div>
  );
}

function Headline({ row: { headline } }: { row: StepRow }) {
  const [lead, ...rest] = headline;
  // A tool's line begins with its name, and goes on with a command or a path.
  const [, tool, subject] = (lead?.tone === undefined && /^([\w.-]+):? ?(.*)$/s.exec(lead?.text ?? "")) || [];
  return (
    <span class="summary">
      {tool === undefined ? (
        <span class={`kind ${TONES[lead?.tone ?? ""] ?? ""}`}>{lead?.text}</span>
      ) : (
        <>
          <span class="kind strong">{tool}</span>
          <span class="mono">{subject}</span>
        </>
      )}
      {rest.map(({ text, tone = "" }, index) => (
        <span class={TONES[tone]}>{index === 0 && !subject ? text.trimStart() : text}</span>
      ))}
    </span>
  );
}
