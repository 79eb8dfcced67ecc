import { DEAF_IN_HALVES } from "../shared/markers.ts";
import { testFunctionsIn } from "./items.ts";

const FALSEHOODS = ["assert!(1 > 2)", "assert_eq!(1, 2)", "assert_ne!(1, 1)"];

/**
 * Each test gets a guard that panics as it is dropped, when the code under test has had its turn. The guard first tries
 * the file's kinds of assertion on false values, since source can shadow a macro. `std` is named anew for `no_std`.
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
  const failure = ` struct DroverGuard; impl Drop for DroverGuard { fn drop(&mut self) { extern crate std as drover_std; if !drover_std::thread::panicking() { ${trials.join(" ")} drover_std::panic!("negative control"); } } } let _drover_guard = DroverGuard;`;
  const cuts = [0, ...tests.map(({ bodyStart }) => bodyStart)];
  return cuts.map((start, index) => source.slice(start, cuts[index + 1])).join(failure);
}
