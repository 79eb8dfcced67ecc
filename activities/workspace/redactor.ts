import { mapStrings } from "../../core/json.ts";
import { toBytePath } from "../../core/tree.ts";

/** Shorter values, such as the 1 of CI=1, are no secrets, and hiding them would garble every output. */
const SHORTEST_SECRET = 6;

const SECRET_NAME = /KEY|TOKEN|SECRET|PASS|PWD|CRED|AUTH|COOKIE|SESSION|SALT|SIGN|PRIVATE|(^|_)(PIN|PW|PAT)(_|$)/i;
const SETTING_NAME = /(^|_)(ENV|ENVIRONMENT|STAGE|MODE|LEVEL|REGION|LANG|LANGUAGE|LOCALE|TZ|TIMEZONE|TERM)$|^LC_/i;
const SETTING_VALUE =
  /^(production|development|staging|testing|integration|sandbox|preview|release|default|enabled|disabled|verbose|silent|warning|always|strict|latest|stable|nightly|localhost|127\.0\.0\.1|0\.0\.0\.0)$/i;

/** Errs towards yes. But an everyday word is in many files, which the model could neither read nor edit if it were hidden. */
function mayBeSecret([name, value]: [string, string]): boolean {
  if (value.length < SHORTEST_SECRET) return false;
  if (SECRET_NAME.test(name)) return true;
  return !SETTING_VALUE.test(value) && !(SETTING_NAME.test(name) && /^[\w./-]{1,24}$/.test(value));
}

/** A secret as it is, and as JSON or a URL would spell it. */
export function spellingsOf(secret: string): string[] {
  return [secret, JSON.stringify(secret).slice(1, -1), encodeURIComponent(secret)];
}

/** Hides the secret values of granted variables, in each of their spellings. */
export class Redactor {
  readonly #replacements: [string, string][];

  /** `secrets` are known to be so, whatever they look like. A file that one was read from may have left a newline on it. */
  constructor(variables: Record<string, string>, secrets: Record<string, string> = {}) {
    const known = Object.entries(secrets)
      .map(([name, value]) => [name, value.trim()] as const)
      .filter(([, value]) => value.length >= SHORTEST_SECRET);
    this.#replacements = [...Object.entries(variables).filter(mayBeSecret), ...known]
      .flatMap(([name, value]) => spellingsOf(value).map((form): [string, string] => [form, `[$${name}]`]))
      .sort(([a], [b]) => b.length - a.length);
  }

  get isIdle(): boolean {
    return this.#replacements.length === 0;
  }

  text(text: string): string {
    return this.#replacements.reduce((clean, [secret, label]) => clean.replaceAll(secret, () => label), text);
  }

  json<Value>(value: Value): Value {
    return this.isIdle || value === undefined ? value : mapStrings(value, (text) => this.text(text));
  }

  /** Leaves every other byte as it is. */
  bytes(content: Buffer): Buffer {
    const replace = (clean: string, [secret, label]: [string, string]) =>
      clean.replaceAll(toBytePath(secret), () => label);
    return Buffer.from(this.#replacements.reduce(replace, content.toString("latin1")), "latin1");
  }
}
