const BUILD_TOOL = /\b(mvn[wd]?|gradlew?)\b/;

/** Under `src` such folders are some test's fixtures. */
const FIND = String.raw`find . \( -name .git -o -name node_modules -o -name src \) -prune -o -type d \
  \( -path '*/target/surefire-reports' -o -path '*/target/failsafe-reports' -o -path '*/build/test-results' \) -prune`;

/**
 * Maven and Gradle write a JUnit file for each class, in each module. These commands, for the workspace's root, remove
 * the files of earlier runs and print those of this one. Gradle also runs no test while its old results are there.
 */
export function junitFoldersOf(command: string): { clear: string[]; print: string[] } | undefined {
  if (!BUILD_TOOL.test(command)) return undefined;
  const print = String.raw`find "$@" -type f -name "TEST-*.xml" -print0 | sort -z |
    while read -r -d "" file; do cat "$file"; printf "\0"; done`;
  return {
    clear: ["bash", "-c", `${FIND} -exec sh -c 'chmod -R u+rwx "$@"; rm -rf "$@"' sh {} +`],
    print: ["bash", "-c", `${FIND} -exec bash -c '${print}' bash {} +`],
  };
}
