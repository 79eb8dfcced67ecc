/** A scope's audit log, oldest first. */
export async function logOf(state, filter?) {
  const entries = [];
  for await (const entry of state.log(filter)) entries.push(entry);
  return entries;
}
