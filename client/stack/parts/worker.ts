import { join } from "node:path";
import type { Settings } from "../../../store/settings/settings.ts";
import { wantedBuild } from "../build.ts";
import { layout } from "../home.ts";
import { backgroundEnvironment } from "../settings.ts";
import { stackOf, type StackState } from "../state.ts";
import type { Part } from "./watchdog.ts";

/** Runs the build that a command last asked for. `state` is the supervisor's own, and changes as servers restart. */
export function workerPart(settings: Settings, state: StackState, temporalSocket?: number): Part {
  const { home } = settings;
  return {
    name: "worker",
    canStart: () =>
      !state.withoutWorker &&
      (["postgres", "temporal"] as const).every((name) => !state[name] || state.parts[name]?.ready),
    async prepare() {
      const build = wantedBuild(home);
      if (!build) throw new Error(`${layout(home).wantedBuild} is missing.`);
      const { databaseUrl, temporal } = stackOf(settings, state);
      state.workerBuildId = build.id;
      return {
        command: [build.node, join(build.dist, "worker.js")],
        cwd: "/",
        // A step that is cut short is taken again, so `down` has little to wait for.
        env: { ...backgroundEnvironment({ ...settings, databaseUrl, temporal }), DROVER_DRAIN_TIME: "1s" },
        socket: temporalSocket,
        reasonToRestart() {
          const { id } = wantedBuild(home) ?? build;
          return id === build.id ? undefined : `it runs the build ${build.id}, and a command asked for ${id}`;
        },
      };
    },
  };
}
