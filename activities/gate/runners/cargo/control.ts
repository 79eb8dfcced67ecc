import { DEAF_IN_HALVES } from "../shared/markers.ts";
import { testFunctionsIn } from "./items.ts";

const FALSEHOODS = ["assert!(1 > 2)", "assert_eq!(1, 2)", "assert_ne!(1, 1)"];

/**
 * Each test first tries the file's kinds of assertion on false values, since source can shadow a macro, and then panics.
 * The panic is under a condition, so that no code is unreachable. `std` is named anew for a crate that has `no_std`.
 */
export function rewriteRust(_path: string, source: string): string | undefined {
  const tests = testFunctionsIn(source).filter(
    ({ attributes }) => !attributes.some((each) => each.includes("should_panic")),
  );
  if (tests.length === 0) return undefined;
  const trials = FALSEHOODS.filter((text) => source.includes(text.slice(0, text.indexOf("(")))).map(
    (text) =>
      `if drover_std::panic::catch_unwind(|| { ${text}; }).is_ok() { drover_std::panic!("{}{}", ${DEAF_IN_HALVES.join(", ")}); }`,
  );
  const failure = ` { extern crate std as drover_std; ${trials.join(" ")} if true { drover_std::panic!("negative control"); } }`;
  const cuts = [0, ...tests.map(({ bodyStart }) => bodyStart)];
  return cuts.map((start, index) => source.slice(start, cuts[index + 1])).join(failure);
}
