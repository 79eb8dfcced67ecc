import { withQuery } from "./session.ts";
import { Signal } from "./signal.ts";

export const TABS = ["steps", "compare", "plan", "state", "usage"] as const;
export type Tab = (typeof TABS)[number];

/** `RUN` or `RUN@N`, as in the CLI. */
export interface Ref {
  run: string;
  at?: number;
}

/** `/runs/RUN/TAB/SEQ?from=REF`. With no `seq`, the view follows the head. */
export interface RunRoute {
  run: string;
  tab: Tab;
  seq?: number;
  from?: Ref;
}

export const address = new Signal(location.href);
addEventListener("popstate", () => address.set(location.href));

export function routeOf(href: string): RunRoute | "runs" | "unknown" {
  const { pathname, searchParams } = new URL(href);
  if (pathname === "/") return "runs";
  const [, run, name = "steps", seq] =
    /^\/runs\/([\w.:-]+)(?:\/(\w+)(?:\/(\d{1,9}))?)?\/?$/.exec(pathname.replace(/%3A/gi, ":")) ?? [];
  const tab = TABS.find((known) => known === name);
  if (run === undefined || tab === undefined) return "unknown";
  const [, other, at] = /^([\w.:-]+)(?:@(\d{1,9}))?$/.exec(searchParams.get("from") ?? "") ?? [];
  return { run, tab, seq: numberOf(seq), from: other === undefined ? undefined : { run: other, at: numberOf(at) } };
}

export function numberOf(text: string | undefined): number | undefined {
  return text ? Number(text) : undefined;
}

export function hrefOf({ run, tab = "steps", seq, from }: Partial<RunRoute> & { run: string }): string {
  const rest = seq !== undefined ? `/${tab}/${seq}` : tab === "steps" ? "" : `/${tab}`;
  const ref = from && (from.at === undefined ? from.run : `${from.run}@${from.at}`);
  return withQuery(`/runs/${run}${rest}`, { from: ref }).replace("%40", "@");
}

export function go(href: string, { replace = false } = {}): void {
  history[replace ? "replaceState" : "pushState"](null, "", href);
  address.set(location.href);
}

/** Links are plain links, so they can be copied or opened in a new tab. A plain click on one loads no page. */
export function followLink(event: MouseEvent): void {
  const href = event.target instanceof Element ? event.target.closest("a")?.getAttribute("href") : undefined;
  if (!href?.startsWith("/") || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(href);
}
