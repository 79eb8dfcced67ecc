import { execaSync } from "execa";
import { repeatAsOtherUser } from "../support/ordinary-user.ts";
import { useBackends } from "../support/workspace.ts";

const { project } = useBackends();

const LOCK = `mkdir -p ~/cache/module/in sealed/in; touch ~/cache/module/in/a sealed/in/a
  chmod 555 ~/cache/module/in ~/cache/module; chmod 500 sealed/in; chmod 0 sealed`;
const MODES = "stat -c %a given ~/cache/module ~/cache/module/in sealed; chmod 700 sealed; stat -c %a sealed/in";
const lockedIn = (home: string) => execaSync("find", [home, "-type", "d", "!", "-perm", "-700"]).stdout;

describe.each(["overlay", "directory"])("on %s, read-only folders", (backend) => {
  const start = async () => {
    const prepare = (workspace: string) => execaSync("chmod", ["555", `${workspace}/given`]);
    const user = await project(backend, { files: { "given/a": "" }, prepare });
    const first = await user.mount(user.tree);
    await first.output(LOCK);
    return { ...user, tree: await first.commit() };
  };
  const modesIn = async (mount) => (await mount.output(MODES)).replaceAll("\n", " ");

  test("keep their modes for commands, and do not stop `rm -rf` of the home", async () => {
    const { home, tree, mount, startWorker } = await start();
    for (const open of [mount, startWorker().mount]) {
      expect(lockedIn(home)).toBe("");
      const again = await open(tree);
      expect(await modesIn(again)).toBe("555 555 555 0 500");
      await again.close();
    }
    expect(execaSync("rm", ["-rf", home], { reject: false })).toMatchObject({ exitCode: 0, stderr: "" });
  });

  test("stay so in one copy when another is closed", async () => {
    const { tree, mount } = await start();
    const [one, other] = [await mount(tree), await mount(tree)];
    await one.close();
    expect(await modesIn(other)).toBe("555 555 555 0 500");
  });
});

repeatAsOtherUser(import.meta.url);
