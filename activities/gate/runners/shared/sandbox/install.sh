# Starts a command with the runners' hooks in place. The arguments are its folder, its text, the files that it is
# narrowed to (one a line), "control" or nothing, the name and the text of each hook, "--", and the command.
export DROVER_REPORTS="${TMPDIR:-/tmp}/drover-reports" DROVER_ROOT="$(pwd -P)"
mkdir -p "$DROVER_REPORTS/bin" || exit
cd "./$1" || exit 126
drover_command=$2
[ -z "$3" ] || export DROVER_ONLY="$3"
[ -z "$4" ] || export DROVER_CONTROL=1
shift 4
while [ "$1" != -- ]; do
  printf %s "$2" > "$DROVER_REPORTS/$1"
  shift 2
done
shift

# Whether the command has the word $1, or the project has one of the files that follow.
uses() {
  case $drover_command in *"$1"*) return 0 ;; esac
  while shift && [ $# -gt 0 ]; do
    if [ -e "$1" ] || [ -e "$DROVER_ROOT/$1" ]; then return 0; fi
  done
  return 1
}

# Puts PROGRAM.shim.sh before a program that is installed. The environment cannot give every flag.
shim() {
  command -v "$1" > /dev/null || return 0
  printf '#!%s\ndrover_folder=%q drover_program=%q\n. "$drover_folder/shim.sh"\n' "$BASH" "$DROVER_REPORTS" "$1" \
    > "$DROVER_REPORTS/bin/$1"
  chmod +x "$DROVER_REPORTS/bin/$1"
  case $PATH in "$DROVER_REPORTS/bin:"*) ;; *) PATH="$DROVER_REPORTS/bin:$PATH" ;; esac
}

drover_folder=$DROVER_REPORTS
. "$drover_folder/functions.sh"
for drover_hook in "$drover_folder"/*.env.sh; do . "$drover_hook"; done
# Keeps a runner from watching for changes.
export CI="${CI-true}"
exec "$@"
