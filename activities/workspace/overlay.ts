import { join } from "node:path";
import type { Hash } from "../../core/json.ts";
import type { Confinement } from "../../core/run/step.ts";
import { toBytePath } from "../../core/tree.ts";
import type { BlobBatch } from "../../store/blobs/blobs.ts";
import { EMPTY_TREE } from "../../store/blobs/trees.ts";
import { freeBytes, requireFree, RESERVE_BYTES } from "../../store/disk.ts";
import { removeTree, restoreTree } from "../../store/files/restore.ts";
import { type Scan, scanDirectory } from "../../store/files/scan.ts";
import { privatePaths } from "../../store/settings/settings.ts";
import type { Sandbox } from "../sandbox/sandbox.ts";
import { compactionBase, Layers, LIMITS, MAX_DEPTH, type Stack } from "./layers.ts";
import {
  type BackendParts,
  bootId,
  type Mount,
  type MountRequest,
  type Snapshot,
  type WorkspaceBackend,
} from "./mount.ts";

interface Overlay {
  sandbox: Sandbox;
  /** Its `files/` is the upper directory. */
  folder: string;
  /** Unmounts. With `layer`, the upper directory becomes that tree's frozen layer, at the cost of one rename. */
  close(layer?: { tree: Hash; entries: number }): Promise<void>;
}

/** Workspaces as overlayfs mounts, so that a new one copies nothing and a snapshot reads only what was written. */
export class OverlayBackend implements WorkspaceBackend {
  readonly #layers: Layers;
  /** Layers that are being sealed or built. */
  readonly #coming = new Map<Hash, Promise<unknown>>();

  constructor(
    private readonly parts: BackendParts,
    readonly confinement: Confinement,
  ) {
    const parent = join(parts.settings.home, "layers", parts.store.id);
    const boot = bootId();
    this.#layers = new Layers(join(parent, boot));
    parts.temp.discardAllIn(parent, (name) => name !== boot);
  }

  async mount(request: MountRequest): Promise<Mount> {
    const stack = await this.#stackFor(request);
    const overlay = await this.#open(stack, request);
    const { trees } = this.parts.store;
    let last: Scan | undefined;
    return {
      sandbox: overlay.sandbox,
      canonical: (text) => text,
      local: (text) => text,
      snapshot: async (batch: BlobBatch, signal: AbortSignal) => {
        const view = { merged: overlay.sandbox.root, lower: request.tree };
        const directory = join(overlay.folder, "files");
        last = await scanDirectory({ directory, trees, batch, memo: last?.memo, owned: true, overlay: view, signal });
        return last;
      },
      close: (committed?: Snapshot) => {
        // An upper with a socket or a FIFO in it is not quite its tree, which leaves those out.
        const isLayer = committed && last && committed.leftOut.length === 0 && stack.length < MAX_DEPTH;
        if (!isLayer) return overlay.close();
        return this.#announce(committed.tree, overlay.close({ tree: committed.tree, entries: last?.files ?? 0 }));
      },
    };
  }

  async trim(): Promise<void> {
    const { store, temp, settings } = this.parts;
    const bytes = freeBytes(settings.home) < RESERVE_BYTES ? 0 : LIMITS.bytes;
    await this.#layers.trim(temp, { ...LIMITS, bytes, dead: await store.blobs.missing(this.#layers.trees()) });
  }

  async #stackFor(request: MountRequest): Promise<Stack> {
    for (;;) {
      const stack = this.#layers.stackOf(request.tree);
      if (stack) return stack;
      request.signal.throwIfAborted();
      // If another run's build fails or is cancelled, this one builds the layer itself.
      await (this.#coming.get(request.tree)?.catch(() => {}) ?? this.#announce(request.tree, this.#build(request)));
    }
  }

  #announce(tree: Hash, making: Promise<void>): Promise<void> {
    const made = making.finally(() => this.#coming.delete(tree));
    this.#coming.set(tree, made);
    return made;
  }

  /** Makes a tree's layer from the store, as a difference from the nearest tree that has one. */
  async #build(request: MountRequest): Promise<void> {
    const { tree, site, signal } = request;
    const { store, temp, settings } = this.parts;
    const move = { to: tree, signal, beforeWrite: (bytes: number) => requireFree(settings.home, bytes) };
    let related: Stack | undefined;
    for (const candidate of await request.nearby()) related ??= this.#layers.stackOf(candidate);
    const nearest = compactionBase(
      related ?? this.#layers.stackOf(this.#layers.latestFor(site.workspacePath) ?? "") ?? [],
    );
    // A layer can outlast its tree, and a difference cannot be taken from a tree that has been collected.
    const base = (await store.blobs.has(nearest.at(-1)?.tree ?? "")) ? nearest : [];
    const from = base.at(-1)?.tree;

    if (from === undefined) {
      const folder = temp.make("files");
      try {
        const directory = join(folder, "files");
        const entries = await restoreTree(store, { directory, from: EMPTY_TREE, ...move });
        this.#layers.add(folder, tree, [{ tree, entries }]);
      } finally {
        temp.discard(folder);
      }
    } else {
      // Writing through a mount has the kernel make the whiteouts.
      const overlay = await this.#open(base, { ...request, access: {}, site: { ...site, gitPath: undefined } });
      let entries: number | undefined;
      try {
        entries = await restoreTree(store, { directory: overlay.sandbox.root, from, ...move });
      } finally {
        await overlay.close(entries === undefined ? undefined : { tree, entries });
      }
    }
    if (related === undefined) this.#layers.setLatestFor(site.workspacePath, tree);
  }

  async #open(stack: Stack, { site, tmpDirectory, access }: MountRequest): Promise<Overlay> {
    const { launcher, temp, settings } = this.parts;
    const folder = temp.make("files", "work");
    const release = await this.#layers.hold(stack);
    try {
      const sandbox = await launcher.open({
        ...site,
        ...access,
        files: {
          type: "overlay",
          lowerDirectories: this.#layers.directoriesOf(stack),
          upperDirectory: join(folder, "files"),
          workDirectory: join(folder, "work"),
        },
        tmpDirectory,
        hiddenPaths: privatePaths(settings),
      });
      const close: Overlay["close"] = async (layer) => {
        try {
          await sandbox.close();
          await removeTree(toBytePath(join(folder, "work")));
          if (layer) this.#layers.add(folder, layer.tree, [...stack, layer]);
        } finally {
          release();
          temp.discard(folder);
        }
      };
      return { sandbox, folder, close };
    } catch (error) {
      release();
      temp.discard(folder);
      throw error;
    }
  }
}
