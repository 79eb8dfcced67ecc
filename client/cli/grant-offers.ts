import { existsSync } from "node:fs";
import { DroverError } from "../../core/errors.ts";
import { hasEnded } from "../../core/run/status.ts";
import { grantFlags, type Needs, unmasked } from "../../core/sandbox/obstacles.ts";
import { printable, shortId } from "../../core/text.ts";
import type { Terminal } from "../display/terminal.ts";
import type { RunHandle } from "../sdk/run-handle.ts";
import { isAttended, question } from "./ask.ts";
import { grantsFrom } from "./grant-flags.ts";

/** A terminal is no proof that anyone sits at it. The command is printed in the end, so nothing is lost. */
const ANSWER_TIMEOUT_MS = 60_000;

/** Offers the user of an attached terminal the grants that one run was refused, each once. Others get the command. */
export class GrantOffers {
  readonly #offered = new Set<string>();
  #mayAsk: boolean;

  constructor(
    private readonly terminal: Terminal,
    private readonly run: RunHandle,
    private readonly options: { signal: AbortSignal; isAlone: boolean },
  ) {
    this.#mayAsk = options.isAlone && isAttended();
  }

  /** The run goes on meanwhile, and takes the question away if it stops. */
  async afterRefusal(refused: Needs): Promise<void> {
    const needs = this.#unoffered(refused);
    const flags = grantFlags(needs);
    if (flags === "") return;
    if (this.#mayAsk && (await this.#ask(needs, (signal) => this.run.result({ signal }))) !== undefined) return;
    const run = shortId(this.run.id);
    const command = hasEnded((await this.run.info()).status) ? `continue ${run} "Try again."` : `grant ${run}`;
    this.terminal.notice(["dim", `      To allow it: drover ${command} ${flags}`]);
  }

  /** For a run that has stopped. Returns whether it goes on. */
  async afterPause(): Promise<boolean> {
    if (!this.#mayAsk || this.options.signal.aborted) return false;
    const { needs = {}, summary = "", head } = await this.run.info();
    if (grantFlags(needs) === "") return false;
    this.terminal.notice(["yellow", `\n${summary}`]);
    await this.#ask(needs, (signal) => this.run.steps({ from: head + 1, until: "ended", signal }).next());
    return (await this.run.info()).head > head;
  }

  #unoffered({ registries, network = [], read = [] }: Needs): Needs {
    const isNew = (key: string) => !this.#offered.has(key) && Boolean(this.#offered.add(key));
    return {
      registries: registries && isNew("--registries") ? true : undefined,
      network: network.filter(isNew),
      // The worker has not looked whether the host has them.
      read: read.filter((path) => existsSync(path) && isNew(path)),
    };
  }

  /** Grants on a yes. Undefined if there was no answer, or `overtaken` came first. */
  async #ask(needs: Needs, overtaken: (signal: AbortSignal) => Promise<unknown>): Promise<boolean | undefined> {
    const { terminal, run } = this;
    const over = new AbortController();
    const signal = AbortSignal.any([over.signal, this.options.signal]);
    const timer = setTimeout(() => {
      this.#mayAsk = false;
      over.abort();
    }, ANSWER_TIMEOUT_MS);
    const end = () => over.abort();
    overtaken(signal).then(end, end);
    try {
      terminal.status(undefined);
      const { isYes } = await question(`Grant ${printable(grantFlags(needs))}? Type y or n: `, signal);
      if (!isYes) return false;
      const plain = (items?: string[]) => items?.map((item) => unmasked(item, process.env));
      const flags = { allowHost: plain(needs.network), read: plain(needs.read), registries: needs.registries };
      const grants = await grantsFrom(terminal, flags, (await run.info()).workspace);
      terminal.status("waiting for the current step");
      await run.grant(grants);
      return true;
    } catch (error) {
      if (error instanceof DroverError) terminal.notice(["yellow", error.message]);
      else if (!signal.aborted) throw error;
      return undefined;
    } finally {
      clearTimeout(timer);
      end();
    }
  }
}
