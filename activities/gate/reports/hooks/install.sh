# Arguments: the texts of the three hooks, the names for DROVER_ONLY, the folder, and then the command.
# CI keeps a runner from watching for changes, and -count keeps Go from repeating a result that it has cached.
mkdir -p "${TMPDIR:-/tmp}/drover-reports" && export DROVER_REPORTS="${TMPDIR:-/tmp}/drover-reports" || exit
printf %s "$1" > "$DROVER_REPORTS/hook.cjs"
printf %s "$2" > "$DROVER_REPORTS/sitecustomize.py"
if [ -n "$4" ]; then
  printf %s "$3" > "$DROVER_REPORTS/drover_only.py"
  export DROVER_ONLY="$4" PYTEST_ADDOPTS="$PYTEST_ADDOPTS -p drover_only"
fi
export DROVER_ROOT="$(pwd -P)"
cd "./$5" || exit 126
shift 5
export NODE_OPTIONS="$NODE_OPTIONS --require \"$DROVER_REPORTS/hook.cjs\""
export PYTHONPATH="$DROVER_REPORTS${PYTHONPATH:+:$PYTHONPATH}"
export PYTEST_ADDOPTS="$PYTEST_ADDOPTS -rfEp -o verbosity_test_cases=1"
export GOFLAGS="$GOFLAGS -count=1 -v"
export CI="${CI-true}"
exec "$@"
