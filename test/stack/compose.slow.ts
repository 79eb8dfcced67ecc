// No image is pulled or built here. fleet.slow.ts runs the same topology as processes.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { obtainProgram } from "../../client/stack/programs/find.ts";
import { condaSources, pathDirectories } from "../../client/stack/programs/sources.ts";
import { durationMs } from "../../core/units.ts";
import { readSettings } from "../../store/settings/settings.ts";
import { readWorkerSettings } from "../../store/settings/worker.ts";
import { CHECKOUT } from "../support/installed.ts";
import { scratch } from "../support/shared-stack.ts";

const SECRETS = { DROVER_POSTGRES_PASSWORD: "one", TEMPORAL_POSTGRES_PASSWORD: "two", DROVER_S3_SECRET: "three" };

const { cacheDirectory } = readSettings(process.env);
const compose = await obtainProgram(
  {
    title: "Docker Compose",
    cacheName: "docker-compose",
    directories: [
      ...pathDirectories(),
      "/usr/libexec/docker/cli-plugins",
      join(cacheDirectory, "programs/docker-compose"),
    ],
    inspect: async (directory) => [join(directory, "docker-compose")].find((path) => existsSync(path)),
    sources: condaSources("docker-compose>=2.24"),
    cure: "Put docker-compose 2.24 or later on the PATH, or micromamba to have it fetched.",
  },
  { cacheDirectory, onProgress() {} },
);

/** On a copy, away from any .env in the checkout. */
function config(env) {
  const cwd = scratch({ "docker-compose.yml": readFileSync(join(CHECKOUT, "docker-compose.yml")) });
  return execa(compose, ["config", "--format", "json"], { cwd, env, extendEnv: false, reject: false });
}

test.each(Object.keys(SECRETS))("%s has no default", async (name) => {
  const { failed, stderr } = await config({ ...SECRETS, [name]: undefined });
  expect([failed, stderr]).toEqual([true, expect.stringContaining(name)]);
});

test("ports are on loopback, servers have health checks, and workers are unprivileged and can be scaled", async () => {
  const { services } = JSON.parse((await config(SECRETS)).stdout);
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

test("the image's context holds every folder that the build compiles", () => {
  const { include } = JSON.parse(readFileSync(join(CHECKOUT, "tsconfig.json"), "utf8"));
  const context = readFileSync(join(CHECKOUT, ".dockerignore"), "utf8").split("\n");
  expect(include.filter((path) => !context.includes(`!${path}`))).toEqual(["bench"]);
});
