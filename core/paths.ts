/** Whether `path` is `folder` or lies under it. It compares text, so both must be normal and start from one place. */
export function isWithin(path: string, folder: string): boolean {
  return path === folder || path.startsWith(folder === "/" ? "/" : `${folder}/`);
}

/** The folders above a path, from the top down, without the root and without the path itself. */
export function ancestorsOf(path: string): string[] {
  return [...path.matchAll(/(?<=.)\/(?=.)/gs)].map(({ index }) => path.slice(0, index));
}

/** These paths, each once, without those that lie inside another. */
export function outermost(paths: string[]): string[] {
  return [...new Set(paths)].filter((path) => !paths.some((other) => other !== path && isWithin(path, other)));
}

/** The names that a path is made of, without any ".". */
export function namesOf(path = ""): string[] {
  return path.split("/").filter((name) => name !== "" && name !== ".");
}
