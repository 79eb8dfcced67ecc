import { useEffect, useLayoutEffect, useState } from "preact/hooks";
import { errorMessage } from "../../../../core/errors.ts";
import { readJson, request } from "./session.ts";
import { Signal, useSignal } from "./signal.ts";

const REFRESH_GAP_MS = 250;
const RECONNECT_MS = 1500;

/** Counts up whenever something may have changed. */
const updates = new Signal(0);
export const isOnline = new Signal(true);
const isInView = new Signal(!document.hidden);
document.addEventListener("visibilitychange", () => isInView.set(!document.hidden));

export function refresh(): void {
  updates.set(updates.value + 1);
}

/** Only while the tab is in view: a browser allows six connections to one server. */
export function useLiveUpdates(): void {
  const isVisible = useSignal(isInView);
  useEffect(() => {
    const left = new AbortController();
    if (isVisible) void listen(left.signal);
    return () => left.abort();
  }, [isVisible]);
}

async function listen(signal: AbortSignal): Promise<void> {
  while (!signal.aborted) {
    try {
      const lines = (await request("/updates", { signal })).body?.getReader();
      isOnline.set(true);
      while (lines && !(await lines.read()).done) {
        refresh();
        await sleep(REFRESH_GAP_MS);
      }
    } catch {
      if (!signal.aborted) isOnline.set(false);
    }
    await sleep(RECONNECT_MS);
  }
}

function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

export interface Query<Data> {
  data?: Data;
  error?: string;
}

interface QueryOptions {
  /** Ask again on an update. Any query does so after a failure. */
  isLive?: boolean;
  /** Go on giving the last path's data until the new one's has come. */
  keep?: boolean;
}

export function useQuery<Data>(path: string, { isLive = false, keep = false }: QueryOptions = {}): Query<Data> {
  const [answer, setAnswer] = useState<Query<Data> & { path?: string }>({});
  useLayoutEffect(() => {
    const left = new AbortController();
    let [isBusy, isDue, hasFailed] = [false, false, false];
    // One request at a time, so a slow answer is neither overtaken nor starved by a quick run.
    const load = async () => {
      isDue = true;
      if (isBusy) return;
      for (isBusy = true; isDue && !left.signal.aborted;) {
        isDue = false;
        const result: Query<Data> = await request(path, { signal: left.signal })
          .then(async (response) => ({ data: await readJson<Data>(response) }))
          .catch((error: unknown) => ({ error: errorMessage(error) }));
        hasFailed = result.error !== undefined;
        if (!left.signal.aborted)
          setAnswer((old) => ({ data: old.path === path ? old.data : undefined, ...result, path }));
      }
      isBusy = false;
    };
    void load();
    const unsubscribe = updates.subscribe(() => (isLive || hasFailed) && void load());
    return () => {
      left.abort();
      unsubscribe();
    };
  }, [path, isLive]);
  return answer.path === path ? answer : keep ? { data: answer.data } : {};
}
