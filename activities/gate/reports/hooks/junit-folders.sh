# Clears or prints the JUnit files of Maven and Gradle. Under `src` such folders are some test's fixtures.
in_folders() {
  find . \( -name .git -o -name node_modules -o -name src \) -prune -o -type d \
    \( -path '*/target/surefire-reports' -o -path '*/target/failsafe-reports' -o -path '*/build/test-results' \) -prune \
    -exec bash -c "$1" bash {} +
}
case $1 in
  clear) in_folders 'chmod -R u+rwx "$@"; rm -rf "$@"' ;;
  print) in_folders 'find "$@" -type f -name "TEST-*.xml" -print0 | sort -z |
    while read -r -d "" file; do cat "$file"; printf "\0"; done' ;;
esac
