import { useState } from "preact/hooks";
import { useSize } from "../components/parts.tsx";
import { hrefOf } from "../state/route.ts";

export interface Point {
  seq: number;
  /** One for each series. Bars stack them. */
  values: number[];
}

interface ChartProps {
  run: string;
  title: string;
  shape: "bars" | "line";
  series: string[];
  points: Point[];
  first: number;
  last: number;
  format: (value: number) => string;
}

const HEIGHT = 180;
const MARGINS = { top: 10, right: 16, bottom: 22, left: 60 };
const MAX_BAR = 16;

const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);

/** A value over a run's steps. Each point links to its step. */
export function Chart({ run, title, shape, series, points, first, last, format }: ChartProps) {
  const { ref, width } = useSize<HTMLDivElement>();
  const [hovered, hover] = useState<Point>();
  const levels = ticksUpTo(Math.max(...points.map(({ values }) => sum(values)), 0) || 1, 4);
  const [inner, floor] = [Math.max(width - MARGINS.left - MARGINS.right, 2 * MAX_BAR), HEIGHT - MARGINS.bottom];
  const xOf = (seq: number) =>
    MARGINS.left + MAX_BAR / 2 + ((seq - first) / Math.max(last - first, 1)) * (inner - MAX_BAR);
  const yOf = (value: number) => floor - (value / (levels.at(-1) ?? 1)) * (floor - MARGINS.top);
  const slot = Math.min(inner / 8, ...points.slice(1).map(({ seq }, index) => xOf(seq) - xOf(points[index]?.seq ?? 0)));
  const bar = Math.max(Math.min(slot * 0.7, MAX_BAR), 2);
  const steps = ticksUpTo(last - first || 1, 6, first).filter((seq) => Number.isInteger(seq) && seq <= last);
  return (
    <figure class="chart card">
      <figcaption class="toolbar">
        <strong>{title}</strong>
        <small class="push">{hovered && `step ${hovered.seq}`}</small>
        {series.map((name, index) => (
          <small class={`legend series-${index}`}>
            {hovered ? `${format(hovered.values[index] ?? 0)} ${name}` : name}
          </small>
        ))}
      </figcaption>
      <div ref={ref}>
        <svg width={width} height={HEIGHT} role="img" aria-label={title} onMouseLeave={() => hover(undefined)}>
          {levels.map((level) => (
            <>
              <path class="rule" d={`M${MARGINS.left},${yOf(level)}h${inner}`} />
              <text x={MARGINS.left - 8} y={yOf(level) + 4} text-anchor="end">
                {format(level)}
              </text>
            </>
          ))}
          {steps.map((seq) => (
            <text x={xOf(seq)} y={HEIGHT - 5} text-anchor="middle">
              {seq.toLocaleString("en")}
            </text>
          ))}
          {shape === "line" && (
            <polyline
              class="series-0"
              points={points.map(({ seq, values }) => `${xOf(seq)},${yOf(sum(values))}`).join(" ")}
            />
          )}
          {points.map((point) => (
            <a href={hrefOf({ run, seq: point.seq })} tabIndex={-1} onMouseEnter={() => hover(point)}>
              <rect
                class="target"
                x={xOf(point.seq) - slot / 2}
                y={MARGINS.top}
                width={slot}
                height={floor - MARGINS.top}
              />
              {point.values.map((value, index) => {
                const y = yOf(sum(point.values.slice(0, index + 1)));
                return shape === "line" ? (
                  <circle class="series-0" cx={xOf(point.seq)} cy={y} r={slot > 12 ? 2.5 : 0} />
                ) : (
                  <rect
                    class={`series-${index}`}
                    x={xOf(point.seq) - bar / 2}
                    y={y}
                    width={bar}
                    height={Math.max(floor - yOf(value), 0)}
                  />
                );
              })}
            </a>
          ))}
        </svg>
      </div>
    </figure>
  );
}

/** Round numbers from `start` on, until `length` is covered, in about `count` intervals. */
function ticksUpTo(length: number, count: number, start = 0): number[] {
  const unit = 10 ** Math.floor(Math.log10(length / count));
  const step = unit * ([1, 2, 5].find((factor) => unit * factor * count >= length) ?? 10);
  return Array.from({ length: Math.ceil(length / step) + 1 }, (_, index) => (Math.ceil(start / step) + index) * step);
}
