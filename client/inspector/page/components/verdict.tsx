import { useEffect, useState } from "preact/hooks";
import { errorMessage } from "../../../../core/errors.ts";
import type { Evidence } from "../../../../core/gate/check.ts";
import type { Artifact } from "../../../../core/gate/observation.ts";
import { describeOrigin, isForReview } from "../../../../core/gate/standing.ts";
import type { CheckResult, Verdict } from "../../../../core/gate/verdict.ts";
import { clip, printable } from "../../../../core/text.ts";
import type { Query } from "../state/live.ts";
import { request } from "../state/session.ts";
import { Patch } from "./diff.tsx";
import { span } from "./format.ts";
import { Loaded, Status, Text } from "./parts.tsx";

const MAX_ARTIFACT_LENGTH = 100_000;

export function VerdictView({ verdict }: { verdict: Verdict }) {
  return (
    <div class="verdict card">
      <p>
        <Status status={verdict.status} /> {verdict.summary}
      </p>
      {verdict.checks.map((result) => (
        <Result result={result} />
      ))}
      <small>
        On tree <span class="mono">{verdict.tree.slice(0, 12)}</span>
      </small>
    </div>
  );
}

function Result({ result }: { result: CheckResult }) {
  const { description, status, expected, actual, tampering, output } = result;
  const tone = status === "VERIFIED" ? "good" : status === "FLAKY" || isForReview(result) ? "warn" : "bad";
  return (
    <details class="result" open={status !== "VERIFIED"}>
      <summary>
        <b class={tone}>{status === "VERIFIED" ? "✓" : `✗ ${status}`}</b>
        <span class="mono summary">{description}</span>
        <small class="push">{describeOrigin(result)}</small>
      </summary>
      <dl class="fields">
        <dt>expected</dt>
        <dd>{expected}</dd>
        <dt>actual</dt>
        <dd>{actual}</dd>
        {result.notes?.map((note) => (
          <>
            <dt>note</dt>
            <dd>{note}</dd>
          </>
        ))}
      </dl>
      {tampering && <Patch lines={tampering.diff.trimEnd().split("\n")} />}
      {output && <Text text={output} />}
    </details>
  );
}

/** What the runtime saw when it ran one check. */
export function EvidenceView({ run, evidence }: { run: string; evidence: Evidence }) {
  const { passed, actual, durationMs, output, artifacts = [] } = evidence;
  return (
    <div class="evidence">
      <p>
        <b class={passed ? "good" : "bad"}>{passed ? "✓ passed" : "✗ failed"}</b> {actual}{" "}
        <small>{span(durationMs)}</small>
      </p>
      {output?.trim() && (
        <details>
          <summary>output</summary>
          <Text text={output} />
        </details>
      )}
      {artifacts.map((artifact) => (
        <ArtifactView key={artifact.hash} run={run} artifact={artifact} />
      ))}
    </div>
  );
}

function ArtifactView({ run, artifact }: { run: string; artifact: Artifact }) {
  const isPicture = artifact.mediaType === "image/png";
  const [isOpen, setOpen] = useState(isPicture);
  return (
    <details open={isOpen} onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary>{artifact.name}</summary>
      {isOpen && <Content path={`/runs/${run}/artifacts/${artifact.hash}`} isPicture={isPicture} />}
    </details>
  );
}

/** Fetched by script, since an `img` cannot send the token. Whatever its bytes are, they are a PNG or text here. */
function Content({ path, isPicture }: { path: string; isPicture: boolean }) {
  const [query, setQuery] = useState<Query<string>>({});
  useEffect(() => {
    const read = async (response: Response) =>
      isPicture
        ? URL.createObjectURL(new Blob([await response.blob()], { type: "image/png" }))
        : printable(clip(await response.text(), MAX_ARTIFACT_LENGTH));
    const content = request(path).then(read);
    content.then(
      (data) => setQuery({ data }),
      (error: unknown) => setQuery({ error: errorMessage(error) }),
    );
    return () => void content.then((url) => isPicture && URL.revokeObjectURL(url)).catch(() => {});
  }, [path, isPicture]);
  return (
    <Loaded query={query}>
      {(data) =>
        isPicture ? (
          <a href={data} target="_blank" rel="noreferrer">
            <img src={data} alt="What the check saw" />
          </a>
        ) : (
          <Text text={data} />
        )
      }
    </Loaded>
  );
}
