import { useLayoutEffect } from "preact/hooks";
import type { Mark } from "../../../core/inspection.ts";
import type { Lane } from "../api.ts";
import { shortId, toneOf } from "./components/format.ts";
import { Status, useSize } from "./components/parts.tsx";
import { lineageOf, type Scale, scaleOf, type Track, tracksOf } from "./graph-layout.ts";
import { useKeys } from "./state/keys.ts";
import { go, hrefOf, type Ref, type RunRoute } from "./state/route.ts";

const ROW = 26;
const LABELS = { min: 190, max: 460 };
const MARGINS = { left: 14, right: 64 };
/** Steps that are closer than this are drawn as a plain line. */
const MIN_PITCH = 8;
const BEND = 11;
const MARK_CLASSES: Partial<Record<Mark["kind"], string>> = {
  model: "model",
  compact: "model",
  hold: "warn",
  deny: "bad",
};

const yOf = ({ row }: Track) => row * ROW + ROW / 2;

export function ForkGraph({ lanes, route }: { lanes: Lane[]; route: RunRoute }) {
  const { ref, width } = useSize<HTMLElement>();
  const tracks = tracksOf(lanes);
  const trackOf = (id: string | undefined) => tracks.find(({ lane }) => lane.run.id === id);
  const current = trackOf(route.run);
  const lineage = lineageOf(current);
  const labels = Math.min(LABELS.max, Math.max(LABELS.min, width * 0.36));
  const scale = scaleOf(tracks, {
    left: MARGINS.left,
    width: Math.max(width - labels - MARGINS.left - MARGINS.right, 1),
  });
  const linkTo = (run: string, seq?: number) =>
    hrefOf({ ...route, run, seq, tab: seq === undefined || route.tab === "compare" ? route.tab : "steps" });
  const visit = (by: number) => () => {
    const track = tracks[(current?.row ?? 0) + by];
    if (track) go(linkTo(track.lane.run.id));
  };
  useKeys({ "[": visit(-1), "]": visit(1) });
  useLayoutEffect(() => ref.current?.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" }), [width]);

  const ring = ({ run, at }: Ref, kind: string) => {
    const seq = at ?? trackOf(run)?.lane.run.head ?? 0;
    const holder = [...lineageOf(trackOf(run)).keys()].find(({ lane }) => lane.first <= seq);
    return holder && <circle class={kind} cx={scale.xOf(holder.shift + seq)} cy={yOf(holder)} r={8.5} />;
  };
  // A step that the present run shares is shown as part of it.
  const stepLink = (track: Track, seq: number) => {
    const isShared = track.shift === current?.shift && seq <= (lineage.get(track) ?? -1) && seq < current.lane.first;
    return linkTo(isShared ? route.run : track.lane.run.id, seq);
  };
  return (
    <section class="graph" ref={ref} aria-label="Fork tree">
      <div class="lanes" style={{ width: `${labels}px` }}>
        {tracks.map((track) => (
          <Label key={track.lane.run.id} track={track} href={linkTo(track.lane.run.id)} isCurrent={track === current} />
        ))}
      </div>
      <svg width={Math.max(width - labels, 0)} height={tracks.length * ROW} aria-hidden="true">
        {current && <rect class="band" y={current.row * ROW} width="100%" height={ROW} />}
        {tracks.map((track) => (
          <path class="line" d={lineOf(track, track.lane.run.head, scale)} />
        ))}
        {tracks.map((track) => {
          const { merged } = track.lane;
          const other = trackOf(merged?.run);
          return (
            merged && other && <path class="line dashed" d={mergeOf({ track: other, seq: merged.seq }, track, scale)} />
          );
        })}
        {[...lineage].map(([track, upTo]) => (
          <path class="line lit" d={lineOf(track, upTo, scale)} />
        ))}
        {tracks.map((track) => (
          <Steps
            track={track}
            scale={scale}
            litUpTo={lineage.get(track) ?? -1}
            linkTo={(seq) => stepLink(track, seq)}
          />
        ))}
        {route.tab === "compare" && route.from && ring(route.from, "ring dashed")}
        {(route.tab === "steps" || route.tab === "compare") && ring({ run: route.run, at: route.seq }, "ring")}
      </svg>
    </section>
  );
}

function Label({ track: { lane, source }, href, isCurrent }: { track: Track; href: string; isCurrent: boolean }) {
  const { id, name, status, relation } = lane.run;
  const what =
    relation === "fork" ? (lane.steer ?? "fork") : source && relation !== "merge" ? `${relation}: ${name}` : name;
  return (
    <a class="row" href={href} aria-current={isCurrent ? "true" : undefined} title={what}>
      <span class="mono id">{shortId(id)}</span>
      <span class="summary">
        {source && <span class="faint">@{source.seq} </span>}
        {what}
      </span>
      <Status status={status} />
    </a>
  );
}

function Steps(props: { track: Track; scale: Scale; litUpTo: number; linkTo: (seq: number) => string }) {
  const { track, scale, litUpTo, linkTo } = props;
  const { lane, shift } = track;
  const { head, status } = lane.run;
  const xOf = (seq: number) => scale.xOf(shift + seq);
  const y = yOf(track);
  const isRoomy = xOf(head) - xOf(lane.first) >= MIN_PITCH * (head - lane.first);
  const marks = lane.marks.filter(
    ({ seq, kind, passed }) => seq < head && (isRoomy || kind === "revert" || passed === false),
  );
  const pick = (event: MouseEvent & { currentTarget: SVGRectElement }) => {
    const x = event.clientX - (event.currentTarget.ownerSVGElement?.getBoundingClientRect().left ?? 0);
    go(linkTo(Math.min(Math.max(scale.columnAt(x) - shift, lane.first), head)));
  };
  return (
    <g>
      {lane.marks.map(
        ({ seq, to }) =>
          to !== undefined && (
            <path
              class="line dashed"
              d={`M${xOf(seq)},${y}C${xOf(seq)},${y - 15} ${xOf(to)},${y - 15} ${xOf(to)},${y}`}
            />
          ),
      )}
      {marks.map(({ seq, kind, passed }) => (
        <circle
          class={`mark ${seq <= litUpTo ? "lit" : ""} ${passed === undefined ? (MARK_CLASSES[kind] ?? "") : passed ? "good" : "bad"}`}
          cx={xOf(seq)}
          cy={y}
          r={3.5}
        />
      ))}
      <circle class={`head ${toneOf(status)}`} cx={xOf(head)} cy={y} r={5} />
      <text x={xOf(head) + 14} y={y + 4}>
        {head.toLocaleString("en")}
      </text>
      <rect
        class="target"
        x={xOf(lane.first) - 8}
        y={y - ROW / 2}
        width={xOf(head) - xOf(lane.first) + 16}
        height={ROW}
        onClick={pick}
      />
    </g>
  );
}

/** From the step that it branches from, down and along to step `upTo`. */
function lineOf(track: Track, upTo: number, scale: Scale): string {
  const { source, shift, lane } = track;
  const [y, end] = [yOf(track), scale.xOf(shift + upTo)];
  const start = scale.xOf(shift + lane.first - (source ? 1 : 0));
  if (!source) return `M${start},${y}H${end}`;
  const bend = Math.min(BEND, end - start);
  return `M${start},${yOf(source.track)}V${y - BEND}Q${start},${y} ${start + bend},${y}H${end}`;
}

function mergeOf(source: NonNullable<Track["source"]>, track: Track, scale: Scale): string {
  const [x1, y1] = [scale.xOf(source.track.shift + source.seq), yOf(source.track)];
  const [x2, y2] = [scale.xOf(track.shift + track.lane.first), yOf(track)];
  return `M${x1},${y1}C${x1},${(y1 + y2) / 2} ${x2},${(y1 + y2) / 2} ${x2},${y2}`;
}
