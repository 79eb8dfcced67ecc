import type { Ecosystem } from "./ecosystem.ts";

const PASSED = [
  "TZ|TZDIR|LANG|LANGUAGE|LC_[A-Z]+|LOCPATH|LOCALE_ARCHIVE",
  // Build caches are keyed on these too.
  "CC|CXX|(C|CXX|CPP|LD)FLAGS|CPATH|(LD_)?LIBRARY_PATH|PKG_CONFIG_PATH",
];

/** What any program reads. */
export const system: Ecosystem = {
  passes: new RegExp(`^(${PASSED.join("|")})$`),
  reads: /^XDG_(CACHE|CONFIG|DATA)_HOME$/,
  inherited: [".editorconfig"],
};
