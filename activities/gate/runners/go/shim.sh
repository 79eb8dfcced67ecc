# Has `go test` run on after a failure, and narrows it to the packages of some files and to the tests in them.
packages= names= needs_all=
add_file() {
  case $1 in *_test.go) [ -f "$1" ] || return 0 ;; *) return 0 ;; esac
  found=$(sed -nE 's/^func ((Test|Example|Fuzz)[[:alnum:]_]*)\(.*/\1|/p' "$1" | grep -v '^TestMain|' | tr -d '\n')
  # Helpers, and the methods of a suite, serve tests that other files declare.
  if [ -z "$found" ] || grep -Eq '^func \(.*\) Test' "$1"; then needs_all=1; fi
  names=$names$found
  folder=${1%/*}
  case $folder/ in *" "* | */testdata/*) return 0 ;; "$here"/*) ;; *) return 0 ;; esac
  # `./...` leaves out the modules that lie below this one.
  while [ "$folder" != "$here" ] && [ ! -f "$folder/go.mod" ]; do folder=${folder%/*}; done
  [ "$folder" != "$here" ] || packages="$packages .$(dirname "${1#"$here"}")"
}

if [ "$1" = test ]; then
  here=$(pwd -P)
  each_only add_file
  for argument; do
    shift
    case $argument in
      -v | --v | -v=true | -test.v* | -json) note "Go is verbose" && set -- "$@" "$argument" ;;
      -failfast) ;;
      ./...) set -- "$@" ${packages:-./...} ;;
      *) set -- "$@" "$argument" ;;
    esac
  done
  # The command's own -run goes before this one.
  [ -z "$names" ] || [ -n "$needs_all" ] || GOFLAGS="$GOFLAGS -run=^(${names%|})\$"
  unset DROVER_REPORTS DROVER_ONLY DROVER_CONTROL
fi
