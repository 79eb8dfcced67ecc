/** Whether `path` is `folder` or lies under it. It compares text, so both must be normal and start from one place. */
export function isWithin(path: string, folder: string): boolean {
  return path === folder || path.startsWith(folder === "/" ? "/" : `${folder}/`);
}
