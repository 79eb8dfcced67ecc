import { rmSync } from "node:fs";
import { join } from "node:path";
import { connect } from "../../client/index.ts";
import { ensureStack } from "../../client/stack/index.ts";
import { readSettings } from "../../store/settings/settings.ts";
import { newDatabase } from "../support/databases.ts";
import { bash, cli, hold, plan, script, shell, wrapUp } from "../support/drover.ts";
import { startWorker } from "../support/fleet.ts";
import { startRelay } from "../support/relay.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";

test("a step whose Postgres vanishes is taken again and its follower goes on; a laptop's folder is refused", async () => {
  const { temporal } = await ensureStack(readSettings(sharedEnv));
  using relay = await startRelay(await newDatabase(), { patienceSeconds: 3 });
  const servers = { DROVER_DATABASE_URL: relay.url, TEMPORAL_ADDRESS: temporal.address };
  const fleet = { ...servers, DROVER_BLOBS: scratch() };
  const worker = await startWorker(fleet);
  try {
    const laptop = await cli(["list"], { env: { ...servers, DROVER_HOME: scratch() } });
    expect(laptop).toMatchObject({ exitCode: 2, stderr: expect.stringContaining(`files in ${fleet.DROVER_BLOBS}`) });

    await using drover = await connect({ env: { ...sharedEnv, ...fleet, DROVER_HOME: scratch() }, onProgress() {} });
    const pause = hold();
    // Only the first attempt is held.
    const flags = scratch({ hold: "" });
    const model = script([plan(), bash(`echo ran >> log; [ ! -e ${flags}/hold ] || ${pause.command}`), wrapUp]);
    const run = await drover.start(
      { prompt: "Do the task.", model, grants: { read: [flags] } },
      { workspace: scratch() },
    );
    const result = run.result();
    await pause.reached();
    relay.vanish();
    rmSync(join(flags, "hold"));
    await pause.release();
    await worker.logged("Postgres did not answer");
    relay.mend();
    expect((await result).status).toBe("self_checked");
    expect(await shell(run, "cat log")).toBe("ran\n");
  } finally {
    worker.child.kill("SIGKILL");
    await worker.child;
  }
});
