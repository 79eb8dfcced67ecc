// As much of Rust's grammar as it takes to find the items of a file and tell which are tests.

export interface Item {
  /** Its attributes and documentation are part of it. */
  start: number;
  end: number;
  attributes: string[];
  /** What it declares, such as `pub fn add`. */
  heading: string;
  /** Just inside its braces. */
  body?: { start: number; end: number };
  /** Those of a module or an `impl`. */
  children?: Item[];
}

interface Token {
  text: string;
  start: number;
  end: number;
  /** For an opening bracket, the index of the token that closes it. */
  close?: number;
}

const MAX_DEPTH = 32;
const TOKEN =
  /\/\/.*|\/\*|[bc]?r(#*)"[^]*?(?:"\1|$)|[bc]?"|b?'(?:[^\\'\n]|\\(?:x\w\w|u\{\w*\}|.))'|(?:r#|')?[\p{L}\p{N}_]+|\S/gu;
const DOCUMENTATION = "///";

/** Comments are left out, but for those that document the next item. */
function tokensOf(source: string): Token[] {
  const tokens: Token[] = [];
  const open: Token[] = [];
  const pattern = new RegExp(TOKEN);
  for (let match = pattern.exec(source); match; match = pattern.exec(source)) {
    const start = match.index;
    if (match[0] === "/*") pattern.lastIndex = endOfComment(source, start);
    else if (/^[bc]?"$/.test(match[0])) pattern.lastIndex = endOfString(source, pattern.lastIndex);
    const text = source.slice(start, pattern.lastIndex);
    const isComment = /^\/[/*]/.test(text);
    if (isComment && !/^\/(\/\/(?!\/)|\*\*(?![*/]))/.test(text)) continue;
    const token: Token = { text: isComment ? DOCUMENTATION : text, start, end: pattern.lastIndex };
    if (/^[([{]$/.test(text)) open.push(token);
    const opener = /^[)\]}]$/.test(text) ? open.pop() : undefined;
    if (opener) opener.close = tokens.length;
    tokens.push(token);
  }
  return tokens;
}

function endOfComment(source: string, start: number): number {
  const marks = /\/\*|\*\//g;
  marks.lastIndex = start;
  let depth = 0;
  for (let mark = marks.exec(source); mark; mark = marks.exec(source)) {
    depth += mark[0] === "/*" ? 1 : -1;
    if (depth === 0) return marks.lastIndex;
  }
  return source.length;
}

function endOfString(source: string, from: number): number {
  let at = from;
  while (at < source.length && source[at] !== '"') at += source[at] === "\\" ? 2 : 1;
  return Math.min(at + 1, source.length);
}

const QUALIFIER = /^(pub|default|async|unsafe|extern|".*")$/;
/** Their braces are part of a value or a list, so only a semicolon ends them. */
const ENDS_AT_SEMICOLON = /^(use|static|type|const(?! (\w+ |".*" )*fn\b))\b/;

/** An inner attribute, such as `#![cfg(test)]`, is an item with the heading `#!`. */
export function itemsOf(source: string): Item[] {
  const tokens = tokensOf(source);
  const textAt = (index: number) => tokens[index]?.text ?? "";
  const closeOf = (index: number) => tokens[index]?.close ?? index;
  const joined = (from: number, to: number) => tokens.slice(from, to).map(({ text }) => text);

  function itemAt(first: number, limit: number, depth: number): { item: Item; next: number } {
    const attributes: string[] = [];
    const upTo = (last: number, rest: Pick<Item, "heading" | "body" | "children">) => {
      const [start, end] = [tokens[first]?.start ?? 0, tokens[Math.min(last, limit - 1)]?.end ?? 0];
      return { item: { start, end, attributes, ...rest }, next: last + 1 };
    };
    let at = first;
    if (joined(at, at + 3).join("") === "#![") {
      attributes.push(joined(at + 3, closeOf(at + 2)).join(""));
      return upTo(closeOf(at + 2), { heading: "#!" });
    }
    for (; textAt(at) === DOCUMENTATION || (textAt(at) === "#" && textAt(at + 1) === "["); at++) {
      if (textAt(at) === "#") attributes.push(joined(at + 2, (at = closeOf(at + 1))).join(""));
    }
    while (QUALIFIER.test(textAt(at))) at = textAt(at + 1) === "(" ? closeOf(at + 1) + 1 : at + 1;
    const from = at;
    const isValue = ENDS_AT_SEMICOLON.test(joined(from, from + 5).join(" "));
    while (at < limit && textAt(at) !== ";" && (isValue || textAt(at) !== "{")) at = closeOf(at) + 1;
    const isBlock = /^(mod|impl)$/.test(textAt(from));
    const heading = joined(from, isBlock || textAt(from) === "use" ? at : Math.min(at, from + 3)).join(" ");
    if (at >= limit || textAt(at) !== "{") return upTo(at, { heading });
    const close = closeOf(at);
    const body = { start: tokens[at]?.end ?? 0, end: tokens[close]?.start ?? 0 };
    if (close === at) return upTo(limit, { heading });
    const children = isBlock && depth < MAX_DEPTH ? itemsIn(at + 1, close, depth + 1) : undefined;
    return upTo(close, { heading, body, children });
  }

  function itemsIn(from: number, limit: number, depth: number): Item[] {
    const items: Item[] = [];
    for (let at = from; at < limit;) {
      const { item, next } = itemAt(at, limit, depth);
      items.push(item);
      at = next;
    }
    return items;
  }
  return itemsIn(0, tokens.length, 0);
}

/** `#[test]`, and its like from other crates: `#[tokio::test]`, `#[rstest]`, `#[test_case(1)]`. */
const MARKS_TEST = /^(\w*::)*(test|rstest|test_case|quickcheck|proptest|wasm_bindgen_test)(\(|$)/;

export function isTestFunction({ attributes, heading }: Item): boolean {
  return /\bfn\b/.test(heading) && attributes.some((attribute) => MARKS_TEST.test(attribute));
}

/** Wherever they are, in a macro too. `bodyStart` is where a statement can go first. */
export function testFunctionsIn(source: string): { name: string; attributes: string[]; bodyStart: number }[] {
  const tokens = tokensOf(source);
  const found: ReturnType<typeof testFunctionsIn> = [];
  const textAt = (index: number) => tokens[index]?.text ?? ";";
  let attributes: string[] = [];
  for (let at = 0; at < tokens.length; at++) {
    const close = tokens[at + 1]?.close;
    if (textAt(at) === "#" && close !== undefined) {
      attributes.push(tokens.slice(at + 2, (at = close)).reduce((all, { text }) => all + text, ""));
    } else if (textAt(at) === "fn" && attributes.some((attribute) => MARKS_TEST.test(attribute))) {
      const name = textAt(at + 1).replace(/^r#/, "");
      while (!/^[{};]$/.test(textAt(at))) at = (tokens[at]?.close ?? at) + 1;
      const hasBody = textAt(at) === "{";
      while (hasBody && textAt(at + 1) === "#" && textAt(at + 2) === "!") at = tokens[at + 3]?.close ?? at + 3;
      if (hasBody) found.push({ name, attributes, bodyStart: tokens[at]?.end ?? 0 });
      attributes = [];
    } else if (/^[{};]$/.test(textAt(at))) attributes = [];
  }
  return found;
}

/** Whether it is compiled for tests alone. */
export function isForTests({ attributes }: Item): boolean {
  return attributes.some((attribute) => {
    const condition = /^cfg\((.*)\)$/s.exec(attribute)?.[1] ?? "";
    // What `any` and `not` hold does not make `test` a requirement.
    let required = condition.replace(/"[^"]*"/g, "");
    for (let before = ""; before !== required;) {
      before = required;
      required = required.replace(/\b(any|not)\([^()]*\)|\ball\(([^()]*)\)/g, "$2");
    }
    return required.split(",").includes("test");
  });
}
