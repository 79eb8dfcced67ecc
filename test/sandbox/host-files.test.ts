// test/unit/swapped-files.test.ts changes files under each walk. Here a real command does it, to a real snapshot.
import { statSync } from "node:fs";
import { join } from "node:path";
import { Workspace } from "../../activities/workspace/workspace.ts";
import { repeatAsOtherUser } from "../support/ordinary-user.ts";
import { useBackends } from "../support/workspace.ts";

const { project, store, folder } = useBackends();
const { signal } = new AbortController();

describe.each(["overlay", "directory"])("on %s,", (backend) => {
  test("a snapshot stores no host file when a folder becomes a link in mid-walk", async () => {
    const host = folder({ a: "private", b: "private" });
    const user = await project(backend);
    const mount = await user.mount(user.tree);
    await mount.output("mkdir in; echo own | tee in/a > in/b");
    const batch = store.blobs.batch();
    const put = batch.put.bind(batch);
    const stored = [];
    batch.put = async (content) => {
      if (stored.push(String(content)) === 1) await mount.output(`mv in old; ln -s ${host} in`);
      return put(content);
    };
    await mount.unpausedSnapshot(batch, signal);
    expect(stored.filter((content) => !content.startsWith("["))).toEqual(["own\n", "own\n"]);
  });

  test("a command cannot give a host file a name among its own, even one that it may read", async () => {
    const host = folder({ file: "" });
    const user = await project(backend);
    const mount = await user.mount(user.tree, { access: { readable: [host] } });
    await mount.output(`cat ${host}/file; for to in . ~ "$TMPDIR"; do ln ${host}/file "$to" || true; done`);
    expect(statSync(join(host, "file")).nlink).toBe(1);
  });

  test("what a service wrote unseen during a snapshot does not reach the next user of that tree", async () => {
    const user = await project(backend, { files: { file: "start" } });
    const mount = await user.mount(user.tree);
    const request = { tree: user.tree, site: {}, grants: {}, variables: {}, limits: {} };
    const workspace = new Workspace(request, { ...mount, snapshot: mount.unpausedSnapshot }, { close() {} }, "");
    await mount.output("echo seen > file");
    workspace.services.launch({ name: "woken", command: "sleep 600" });
    const { tree } = await workspace.snapshot(store.blobs.batch(), signal);
    await mount.output("echo unseen > file");
    await workspace.services.stop("woken");
    await workspace.close({ isCommitted: true });
    expect(await (await user.mount(tree)).output("cat file")).toBe("seen");
  });
});

repeatAsOtherUser(import.meta.url);
