// No image is pulled or built here. fleet.slow.ts and opt-in/compose.opt.ts run the same topology as processes.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { durationMs } from "../../core/units.ts";
import { readSettings } from "../../store/settings/settings.ts";
import { readWorkerSettings } from "../../store/settings/worker.ts";
import { composeConfig } from "../support/compose.ts";
import { CHECKOUT } from "../support/installed.ts";

const SECRETS = {
  DROVER_POSTGRES_PASSWORD: "one",
  TEMPORAL_POSTGRES_PASSWORD: "two",
  DROVER_S3_SECRET: "three",
  TEMPORAL_CERT: "four",
  TEMPORAL_KEY: "five",
};

test.each(Object.keys(SECRETS))("%s has no default", async (name) => {
  const { failed, stderr } = await composeConfig({ ...SECRETS, [name]: undefined });
  expect([failed, stderr]).toEqual([true, expect.stringContaining(name)]);
});

test("ports are on loopback, servers have health checks, and workers are unprivileged and can be scaled", async () => {
  const { services } = JSON.parse((await composeConfig(SECRETS)).stdout);
  const { worker, ...others } = services;
  for (const { ports = [], restart, healthcheck, privileged, image } of Object.values(others)) {
    expect(ports.filter(({ host_ip }) => host_ip !== "127.0.0.1")).toEqual([]);
    expect([Boolean(healthcheck), privileged]).toEqual([Boolean(restart), undefined]);
    expect(image).toMatch(/^(?!.*auto-setup).*:\d/);
  }
  expect(worker.cap_drop).toEqual(["ALL"]);
  expect([worker.privileged, worker.ports, worker.volumes, worker.container_name]).toEqual(Array(4).fill(undefined));
  expect(readSettings(worker.environment)).toMatchObject({
    hasExternalWorkers: true,
    temporal: { address: "temporal:7233" },
  });
  expect(durationMs(worker.stop_grace_period)).toBeGreaterThan(readWorkerSettings(worker.environment).drainMs + 5000);
});

test("Temporal wants a certificate, and its UI starts only when asked for and changes nothing", async () => {
  const { temporal, "temporal-ui": ui } = JSON.parse((await composeConfig(SECRETS)).stdout).services;
  expect(temporal.environment.TEMPORAL_TLS_REQUIRE_CLIENT_AUTH).toBe("true");
  expect(ui).toMatchObject({ profiles: ["ui"], environment: { TEMPORAL_DISABLE_WRITE_ACTIONS: "true" } });
});

test("the image's context holds every folder that the build compiles", () => {
  const { include } = JSON.parse(readFileSync(join(CHECKOUT, "tsconfig.json"), "utf8"));
  const context = readFileSync(join(CHECKOUT, ".dockerignore"), "utf8").split("\n");
  expect(include.filter((path) => !context.includes(`!${path}`))).toEqual(["bench"]);
});
