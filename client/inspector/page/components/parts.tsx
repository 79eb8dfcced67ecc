import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { RunStatus } from "../../../../core/run/state.ts";
import { plural } from "../../../../core/text.ts";
import type { Query } from "../state/live.ts";
import { toneOf } from "./format.ts";

const FOLDED_LINES = 40;
const FOLDED_LENGTH = 6000;

export function Status({ status }: { status: RunStatus }) {
  return <span class={`status ${toneOf(status)}`}>{status.replace("_", " ")}</span>;
}

/** One of Drover's messages, whose backticks mark what to type. */
export function Message({ text }: { text: string }) {
  return <>{text.split("`").map((part, index) => (index % 2 === 1 ? <code>{part}</code> : part))}</>;
}

export function Empty({ title, children }: { title: string; children?: ComponentChildren }) {
  return (
    <div class="empty">
      <h2>{title}</h2>
      {children}
    </div>
  );
}

export function Problem({ text }: { text: string }) {
  return (
    <p class="problem" role="alert">
      <Message text={text} />
    </p>
  );
}

/** Data that has come once stays in view through an outage, which the top bar reports. */
export function Loaded<Data>({ query, children }: { query: Query<Data>; children: (data: Data) => ComponentChildren }) {
  if (query.data !== undefined) return <>{children(query.data)}</>;
  return query.error === undefined ? <p class="loading">Loading…</p> : <Problem text={query.error} />;
}

export function Section(props: { title: string; note?: ComponentChildren; children: ComponentChildren }) {
  return (
    <section class="section">
      <h3>
        {props.title} <small>{props.note}</small>
      </h3>
      {props.children}
    </section>
  );
}

type Column = string | readonly [title: string, className: string];

/** `children` are the rows. */
export function Table(props: { class?: string; columns: Column[]; children: ComponentChildren }) {
  const heads = props.columns.map((each) =>
    typeof each === "string" ? <th>{each}</th> : <th class={each[1]}>{each[0]}</th>,
  );
  return (
    <table class={`grid ${props.class ?? ""}`}>
      <thead>
        <tr>{heads}</tr>
      </thead>
      <tbody>{props.children}</tbody>
    </table>
  );
}

/** Text as it is, folded if it is long. */
export function Text({ text, isProse, isUnfolded }: { text: string; isProse?: boolean; isUnfolded?: boolean }) {
  const [isWhole, setWhole] = useState(isUnfolded);
  const lines = text.trimEnd().split("\n");
  const whole = lines.join("\n");
  const shown = isWhole ? whole : lines.slice(0, FOLDED_LINES).join("\n").slice(0, FOLDED_LENGTH);
  return (
    <>
      <pre class={isProse ? "prose" : "block"}>{shown}</pre>
      {shown !== whole && (
        <button class="more" onClick={() => setWhole(true)}>
          Show all ({plural(lines.length, "line")})
        </button>
      )}
    </>
  );
}

export function Fields({ value, isUnfolded }: { value: unknown; isUnfolded?: boolean }) {
  const isRecord = typeof value === "object" && value !== null && !Array.isArray(value);
  const entries: [string, unknown][] = isRecord ? Object.entries(value) : [["value", value]];
  return (
    <dl class="fields">
      {entries.map(([name, item]) => (
        <>
          <dt>{name}</dt>
          <dd>
            <Text text={typeof item === "string" ? item : JSON.stringify(item, null, 2)} isUnfolded={isUnfolded} />
          </dd>
        </>
      ))}
    </dl>
  );
}

export function Dialog(props: { title: string; onClose: () => void; children: ComponentChildren }) {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  return (
    <dialog ref={dialog} onClose={props.onClose} aria-label={props.title}>
      <h2>{props.title}</h2>
      {props.children}
    </dialog>
  );
}

/** The size of an element, kept up to date. */
export function useSize<Box extends HTMLElement>() {
  const ref = useRef<Box>(null);
  const [size, setSize] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const box = ref.current;
    if (!box) return undefined;
    const measure = () => setSize({ width: box.clientWidth, height: box.clientHeight });
    const observer = new ResizeObserver(measure);
    measure();
    observer.observe(box);
    return () => observer.disconnect();
  }, []);
  return { ref, ...size };
}

export function useTitle(title: string): void {
  useLayoutEffect(() => void (document.title = `${title} · Drover`), [title]);
}
