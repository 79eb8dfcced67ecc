import { appendFileSync, writeFileSync } from "node:fs";
import { basename, resolve } from "node:path";
import { parseArgs } from "node:util";
import { z } from "zod";
import { errorMessage } from "../../core/errors.ts";
import { Bench } from "../bench.ts";
import { Copy } from "./copy.ts";
import { Gate } from "./gate.ts";
import { Host } from "./host.ts";
import { describeRow, summarize } from "./report.ts";
import { readRows, type Row } from "./row.ts";

const USAGE = `npm run bench:replay -- CLONE --check CMD [--commits N] [--tip REF] [--out FILE] [--reuse FILE] [--host-only] [--home DIR]
npm run bench:replay -- --sum FILE...`;

const Options = z.object({
  clone: z.string(),
  check: z.string().min(1),
  commits: z.coerce.number().int().positive().default(10),
  tip: z.string().default("HEAD"),
  out: z.string().optional(),
  reuse: z.string().optional(),
  home: z.string().optional(),
  "host-only": z.boolean().default(false),
});

async function replay({
  clone,
  check,
  commits,
  tip,
  out,
  reuse,
  home,
  "host-only": isHostOnly,
}: z.infer<typeof Options>) {
  const earlier = reuse === undefined ? [] : readRows(reuse);
  await using copy = await Copy.of(clone);
  const chosen = await copy.commits(
    await copy.git(["-C", resolve(clone), "rev-parse", "--verify", `${tip}^{commit}`]),
    commits,
  );
  await using bench = isHostOnly || home !== undefined ? undefined : await Bench.open();
  const env = bench?.env ?? { ...process.env, DROVER_HOME: home && resolve(home) };
  const [host, gate] = [new Host(copy, check), isHostOnly ? undefined : new Gate(copy, check, env)];
  await gate?.startStack();
  if (out !== undefined) writeFileSync(out, "");
  const rows: Row[] = [];
  for (const commit of chosen) {
    const known = earlier.find((row) => row.commit === commit.id && row.check === check);
    const row: Row = {
      project: basename(copy.folder),
      check,
      commit: commit.id,
      subject: commit.subject,
      host: known?.host ?? (await host.factsOf(commit)),
      gate: await gate?.judge(commit),
    };
    rows.push(row);
    console.log(describeRow(row));
    if (out !== undefined) appendFileSync(out, `${JSON.stringify(row)}\n`);
  }
  return rows;
}

async function main(): Promise<Row[]> {
  const [text, flag] = [{ type: "string" }, { type: "boolean" }] as const;
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      check: text,
      commits: text,
      tip: text,
      out: text,
      reuse: text,
      home: text,
      "host-only": flag,
      sum: flag,
    },
  });
  // npm runs a script in the package's folder, and the paths are the caller's.
  process.chdir(process.env.INIT_CWD ?? ".");
  if (values.sum) return positionals.flatMap(readRows);
  const options = Options.safeParse({ ...values, clone: positionals[0] });
  if (!options.success) throw new Error(`${z.prettifyError(options.error)}\n\n${USAGE}`);
  return replay(options.data);
}

try {
  console.log(`\n${summarize(await main())}`);
} catch (error) {
  console.error(errorMessage(error));
  process.exitCode = 2;
}
