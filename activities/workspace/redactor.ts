import { toBytePath } from "../../core/tree.ts";

/** Shorter values, such as the 1 of CI=1, are no secrets, and hiding them would garble every output. */
const SHORTEST_SECRET = 6;

/** Hides the values of granted variables, as they are and as JSON or a URL would spell them. */
export class Redactor {
  readonly #replacements: [string, string][];

  constructor(variables: Record<string, string>) {
    this.#replacements = Object.entries(variables)
      .filter(([, value]) => value.length >= SHORTEST_SECRET)
      .flatMap(([name, value]) =>
        [value, JSON.stringify(value).slice(1, -1), encodeURIComponent(value)].map((form): [string, string] => [
          form,
          `[$${name}]`,
        ]),
      )
      .sort(([a], [b]) => b.length - a.length);
  }

  get isIdle(): boolean {
    return this.#replacements.length === 0;
  }

  text(text: string): string {
    return this.#replacements.reduce((clean, [secret, label]) => clean.replaceAll(secret, () => label), text);
  }

  json<Value>(value: Value): Value {
    if (this.isIdle) return value;
    return JSON.parse(JSON.stringify(value), (_, item: unknown) =>
      typeof item === "string" ? this.text(item) : item,
    ) as Value;
  }

  /** Leaves every other byte as it is. */
  bytes(content: Buffer): Buffer {
    const replace = (clean: string, [secret, label]: [string, string]) =>
      clean.replaceAll(toBytePath(secret), () => label);
    return Buffer.from(this.#replacements.reduce(replace, content.toString("latin1")), "latin1");
  }
}
