import { execa } from "execa";
import { stopStack } from "../../client/stack/stop.ts";
import { readSettings } from "../../store/settings/settings.ts";

export default async function teardown() {
  const root = process.env.DROVER_TEST_ROOT!;
  await stopStack(readSettings({ ...process.env, DROVER_HOME: `${root}/home` }));
  await execa("chmod", ["-R", "u+rwX", root]);
  await execa("rm", ["-rf", root]);
}
