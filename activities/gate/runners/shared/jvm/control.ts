import { DEAF_IN_HALVES } from "../markers.ts";

/** Comments and literals, in which a brace or an annotation means nothing. */
const NOT_CODE = /\/\/.*|\/\*[^]*?(?:\*\/|$)|"""[^]*?(?:"""|$)|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)+'|`[^`\n]*`/g;
const ANNOTATED = /@(?:[\w.]+\.)?(?:Test|ParameterizedTest|RepeatedTest|TestFactory|Property)\b/g;
/** JUnit 3 goes by the name. */
const ANNOTATED_OR_NAMED = new RegExp(String.raw`${ANNOTATED.source}|\bpublic void (?=test\w*\(\))`, "g");

const JUNIT = ["assertEquals(1, 2)", "assertTrue(false)", "assertFalse(true)", 'assertNull("")', "assertNotNull(null)"];
/** By the class that has them. Source can bring a class of the same name, which is then found first. */
const FALSEHOODS = {
  "org.junit.jupiter.api.Assertions": JUNIT,
  "org.junit.Assert": JUNIT,
  "org.testng.Assert": JUNIT,
  "org.assertj.core.api.Assertions": ["assertThat(1).isEqualTo(2)"],
  "org.hamcrest.MatcherAssert": ['assertThat("", false)'],
};

/**
 * Each test fails at its end, when the code under test has had its turn. That is under a condition, since the compiler
 * warns of a `finally` that cannot complete.
 */
export function rewriteJvm(path: string, source: string): string | undefined {
  const code = source.replace(NOT_CODE, (text) => " ".repeat(text.length));
  const marks = [...code.matchAll(/\bextends \w*TestCase\b/.test(code) ? ANNOTATED_OR_NAMED : ANNOTATED)];
  const starts = new Set(marks.flatMap((mark) => bodyStart(code, mark.index + mark[0].length) ?? []));
  const failure = path.endsWith(".kt")
    ? 'if (System.nanoTime() != 0L) { throw AssertionError("negative control") }'
    : `${trialsOf(code).join(" ")} if (System.nanoTime() != 0L) { throw new AssertionError("negative control"); }`;
  let [rewritten, done] = ["", 0];
  for (const start of starts) {
    const end = start < done ? undefined : bodyEnd(code, start);
    if (end === undefined) continue;
    rewritten += `${source.slice(done, start)} try {${source.slice(start, end)}} finally { ${failure} } `;
    done = end;
  }
  return done === 0 ? undefined : rewritten + source.slice(done);
}

function bodyEnd(code: string, start: number): number | undefined {
  for (let [at, depth] = [start, 0]; at < code.length; at++) {
    if (code[at] === "{") depth++;
    else if (code[at] === "}" && depth-- === 0) return at;
  }
  return undefined;
}

/** Just inside the brace of the method that follows. Undefined if it has no body, or a class follows. */
function bodyStart(code: string, from: number): number | undefined {
  let depth = 0;
  for (let at = from; at < Math.min(code.length, from + 20_000); at++) {
    const character = code[at];
    if (character === "(") depth++;
    else if (character === ")") depth--;
    else if (depth === 0 && /[;}]/.test(character ?? "")) return undefined;
    else if (depth === 0 && character === "{") {
      return /(?<![.:])\b(class|interface|object)\s/.test(code.slice(from, at)) ? undefined : at + 1;
    }
  }
  return undefined;
}

function trialsOf(code: string): string[] {
  return Object.entries(FALSEHOODS)
    .filter(([owner]) => code.includes(`${owner}.`) || code.includes(`${owner};`))
    .flatMap(([owner, calls]) =>
      calls.filter((call) => code.includes(call.slice(0, call.indexOf("(") + 1))).map((call) => `${owner}.${call}`),
    )
    .map(
      (call) =>
        `try { ${call}; throw new IllegalStateException(${DEAF_IN_HALVES.join(" + ")}); } catch (AssertionError droverError) { /* As it should. */ }`,
    );
}
