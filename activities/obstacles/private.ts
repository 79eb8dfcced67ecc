import { isWithin } from "../../core/paths.ts";
import { namesMetadataService } from "../../core/sandbox/hosts.ts";
import type { Needs } from "../../core/sandbox/obstacles.ts";
import { isPrivatePath } from "../../store/import/secrets.ts";
import { resolveLinks } from "../sandbox/paths.ts";

/**
 * A repository or an agent can claim to need anything, and the owner is one keystroke from granting it. So what may
 * hold credentials is `withheld` from every offer.
 */
export function withoutPrivate(
  asked: Needs,
  homes: { user: string; drover: string },
): { needs: Needs; withheld: string[] } {
  const real = (path: string) => resolveLinks(path).path;
  const [user, drover] = [real(homes.user), real(homes.drover)];
  const isPrivate = (path: string) => isPrivatePath(path, user) || isWithin(path, drover) || isWithin(drover, path);
  const withheld = [
    ...(asked.network ?? []).filter(namesMetadataService),
    // A dotfile is often a link into a folder with an ordinary name.
    ...(asked.read ?? []).filter((path) => isPrivatePath(path, homes.user) || isPrivate(real(path))),
  ];
  const rest = (items: string[] = []) => {
    const kept = items.filter((item) => !withheld.includes(item));
    return kept.length > 0 ? kept : undefined;
  };
  return { needs: { ...asked, network: rest(asked.network), read: rest(asked.read) }, withheld };
}
