import pg from "pg";

const { builtins } = pg.types;
const AS_JSON: number[] = [builtins.BOOL, builtins.JSON, builtins.JSONB];
const NUMBERS: number[] = [
  builtins.INT2,
  builtins.INT4,
  builtins.INT8,
  builtins.FLOAT4,
  builtins.FLOAT8,
  builtins.NUMERIC,
];

/** Booleans, numbers and JSON become what a task file can write. All else stays the text that Postgres prints. */
export function parserFor(type: number): (text: string) => unknown {
  if (AS_JSON.includes(type))
    return (text) => (type === Number(builtins.BOOL) ? text === "t" : (JSON.parse(text) as unknown));
  return NUMBERS.includes(type) ? numberIfExact : (text) => text;
}

/** Rounding could make two different values compare as equal. */
function numberIfExact(text: string): number | string {
  const shortest = /^-?\d+\.\d+$/.test(text) && text.length < 100 ? text.replace(/\.?0+$/, "") : text;
  const number = Number(text);
  return Number.isFinite(number) && String(number) === shortest ? number : text;
}
