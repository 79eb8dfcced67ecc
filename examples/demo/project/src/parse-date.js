const FORMAT = /^(\d{4})-(\d\d)-(\d\d)T(\d\d):(\d\d)(?:Z|([+-])(\d\d):(\d\d))$/;

/** Parses a time such as 2026-03-01T09:30+02:00. */
export function parseDate(text) {
  const match = FORMAT.exec(text);
  if (!match) throw new RangeError(`Not a date: ${text}`);
  const [, year, month, day, hour, minute, sign, zoneHours = 0, zoneMinutes = 0] = match;
  const offset = (sign === "-" ? -1 : 1) * (Number(zoneHours) * 60 + Number(zoneMinutes));
  return new Date(Date.UTC(year, month - 1, day, hour, Number(minute) + offset));
}
