import { useState } from "preact/hooks";
import type { ChangesPage, FileChange } from "../../../../core/inspection.ts";
import { plural } from "../../../../core/text.ts";
import { useQuery } from "../state/live.ts";
import type { Ref } from "../state/route.ts";
import { withQuery } from "../state/session.ts";
import { Loaded } from "./parts.tsx";

const LINE_CLASSES: Record<string, string> = { "+": "added", "-": "removed", "@": "hunk", "\\": "hunk" };

/** With no `from`, it starts at the owner's files. Further pages are nested in it. */
export function Diff({ to, from, offset }: { to: Required<Ref>; from?: Ref; offset?: number }) {
  const path = withQuery(`/runs/${to.run}/changes`, { at: to.at, from: from?.run, fromAt: from?.at, offset });
  const query = useQuery<ChangesPage>(path);
  const [expandedAt, expand] = useState<string>();
  return (
    <Loaded query={query}>
      {({ files, total, next, skipped }) => (
        <>
          {total === 0 && <p class="muted">No file of the project differs.</p>}
          {files.map((file) => (
            <File key={file.path} file={file} />
          ))}
          {next === undefined ? (
            skipped.length > 0 && (
              <p class="muted">
                Not shown, as the project ignores them:{" "}
                {skipped.map(({ path, files }) => `${path} (${plural(files, "file")})`).join(", ")}
              </p>
            )
          ) : expandedAt === path ? (
            <Diff to={to} from={from} offset={next} />
          ) : (
            <button class="more" onClick={() => expand(path)}>
              Show more ({plural(total - next, "file")} left)
            </button>
          )}
        </>
      )}
    </Loaded>
  );
}

function File({ file }: { file: FileChange }) {
  const { path, status, binary, added, removed, modes, lines, linesLeftOut } = file;
  const mode = modes && `mode ${[...new Set([modes.before, modes.after])].filter(Boolean).join(" → ")}`;
  return (
    <details class="file card" open>
      <summary>
        <span class="mono path">{path}</span>
        <small>{[status !== "modified" && status, binary && "binary", mode].filter(Boolean).join(", ")}</small>
        {!binary && (
          <span class="mono push">
            <span class="good">+{added}</span> <span class="bad">−{removed}</span>
          </span>
        )}
      </summary>
      <Patch lines={lines} />
      {linesLeftOut > 0 && (
        <p class="muted">
          {plural(linesLeftOut, "more line")}: <code>drover diff</code> prints them all.
        </p>
      )}
    </details>
  );
}

/** Lines of a unified diff, each numbered as in the old file and in the new. */
export function Patch({ lines }: { lines: string[] }) {
  let [older, newer] = [0, 0];
  const rows = lines.map((line) => {
    const mark = line.charAt(0);
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
    if (hunk) [older, newer] = [Number(hunk[1]), Number(hunk[2])];
    return (
      <div class={LINE_CLASSES[mark]}>
        <i>{(mark === " " || mark === "-") && older++}</i>
        <i>{(mark === " " || mark === "+") && newer++}</i>
        <span>{line}</span>
      </div>
    );
  });
  return <div class="patch">{rows}</div>;
}
