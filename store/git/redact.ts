import type { Setting, SourcedSetting } from "./config.ts";

const URL_PARTS = /\b([a-z][a-z\d+.-]{0,30}):\/\/(?:([^/\s]*)@)?([^\s?"']*)(\?[^\s"']*?(?=:?(?:[\s"']|$)))?/gi;
const SECRET_NAME = /(token|pass(wd|word|phrase)?|secret|key|auth(orization)?|extraheader)$/;
/** A value that a variable or a command supplies is not in the text. */
const SECRET_ARGUMENT =
  /(^|[\s"'])(--[\w-]*(token|password|passphrase|secret|api-?key)[= ]|[A-Z_]*(TOKEN|PASSWORD|SECRET|_KEY)=|pass:|[Aa]uthorization: )["']?[^\s$"']/;

/** Takes the login and the query out of every URL. Over HTTP a user's name is often the token; over SSH it is needed. */
export function redactUrls(text: string): string {
  return text.replace(URL_PARTS, (_, scheme: string, login: string | undefined, place: string) => {
    const user = login !== undefined && /ssh/i.test(scheme) ? `${login.split(":")[0]}@` : "";
    return `${scheme}://${user}${place}`;
  });
}

export function hasSecretArgument(command: string): boolean {
  return SECRET_ARGUMENT.test(command);
}

/** For files that can only be shown or hidden whole. What is copied goes by an allow-list instead. */
export function filesWithCredentials(settings: SourcedSetting[]): string[] {
  return [...new Set(settings.filter(holdsCredential).flatMap(({ file }) => file ?? []))];
}

function holdsCredential({ key, value }: Setting): boolean {
  if (/^credential\.(.+\.)?helper$/.test(key)) return value.startsWith("!");
  if (/\.(proxy|gitproxy)$/.test(key)) return value.includes("@");
  const isNamedSo = SECRET_NAME.test(key) && key !== "user.signingkey" && !/^(true|false|)$/.test(value);
  return isNamedSo || hasSecretArgument(value) || [key, value].some((text) => redactUrls(text) !== text);
}
