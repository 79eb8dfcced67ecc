import { digest } from "./rules.ts";

const LOOKBACK_BLOCKS = 20;

/** Counts four characters as a token. Entries never expire, and there is no minimum length. */
export class PromptCache {
  #entries = new Set();

  /** With `breakpoints` (Anthropic), entries are written only there and sought only near there. Without, everywhere. */
  use({ format, body, blocks }, breakpoints) {
    let key = digest(format, body.model, body.prompt_cache_key);
    let input = 0;
    const prefixes = blocks.map((block) => {
      key = digest(key, block);
      input += Math.ceil(block.length / 4);
      return { key, tokens: input };
    });
    const marks = breakpoints ?? blocks.map((_, index) => index);
    const hit = prefixes.findLast(
      (prefix, index) =>
        this.#entries.has(prefix.key) && marks.some((mark) => mark >= index && mark - index < LOOKBACK_BLOCKS),
    );
    for (const mark of marks) this.#entries.add(prefixes[mark].key);
    const read = hit?.tokens ?? 0;
    return { input, read, written: (prefixes[marks.at(-1)]?.tokens ?? 0) - read };
  }
}
