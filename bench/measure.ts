import { setTimeout } from "node:timers/promises";

export interface Result {
  name: string;
  ours: number;
  unit: string;
  /** What it is compared with, measured in the same run. */
  baseline?: number;
  /** `ours` over `baseline`, or the reverse where the target says "faster". */
  ratio?: number;
  target: string;
  /** Undefined where the figure is only reported. */
  met?: boolean;
}

export function median(samples: number[]): number {
  return samples.toSorted((a, b) => a - b)[Math.floor(samples.length / 2)] ?? NaN;
}

export async function timed(work: () => unknown): Promise<number> {
  const began = performance.now();
  await work();
  return performance.now() - began;
}

/** How fast a count rises. */
export async function ratePerSecond(windowMs: number, count: () => number | Promise<number>): Promise<number> {
  const [before, began] = [await count(), performance.now()];
  await setTimeout(windowMs);
  return (((await count()) - before) * 1000) / (performance.now() - began);
}

/** Lets what the last sample left in the background finish, so that it is charged to nobody else. */
const SETTLE_MS = 150;

/** Takes turns between the samplers, so that a slow spell hits all alike. Returns medians, after one round to warm up. */
export async function sideBySide<Name extends string>(
  rounds: number,
  samplers: Record<Name, () => Promise<number>>,
): Promise<Record<Name, number>> {
  const entries = Object.entries<() => Promise<number>>(samplers).map(([name, take]) => ({
    name,
    take,
    samples: [] as number[],
  }));
  for (let round = 0; round <= rounds; round++) {
    for (const { take, samples } of entries) {
      await setTimeout(SETTLE_MS);
      samples.push(await take());
    }
  }
  return Object.fromEntries(entries.map(({ name, samples }) => [name, median(samples.slice(1))])) as Record<
    Name,
    number
  >;
}

export function atMost(times: number, name: string, [ours, baseline]: [number, number]): Result {
  const ratio = ours / baseline;
  return { name, ours, baseline, unit: "ms", ratio, target: `at most ${times}×`, met: ratio <= times };
}

export function atLeast(times: number, name: string, [ours, baseline]: [number, number]): Result {
  const ratio = ours / baseline;
  return { name, ours, baseline, unit: "a second", ratio, target: `at least ${times}×`, met: ratio >= times };
}

export function faster(times: number, name: string, [ours, baseline]: [number, number]): Result {
  const ratio = baseline / ours;
  return { name, ours, baseline, unit: "ms", ratio, target: `${times}× faster`, met: ratio >= times };
}

export function under(limit: number, unit: string, name: string, ours: number): Result {
  return { name, ours, unit, target: `under ${limit} ${unit}`, met: ours < limit };
}

export function reported(name: string, ours: number, baseline?: number): Result {
  return { name, ours, baseline, unit: "ms", ratio: baseline && ours / baseline, target: "reported" };
}
