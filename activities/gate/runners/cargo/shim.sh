# Has `cargo test` name every test and run on after a target that fails, and narrows it to the targets of some files.
targets= is_exact=1
add_target() {
  case $1 in *.rs) ;; *) return 0 ;; esac
  name=${1#"$here"/tests/} target=--tests
  case $1 in
    "$here"/src/*) [ -f src/lib.rs ] && [ ! -e src/main.rs ] && [ ! -e src/bin ] && target=--lib || is_exact= ;;
    "$here"/tests/*/* | *" "*) is_exact= ;;
    "$here"/tests/*) [ -f "$1" ] && target=--test=${name%.rs} || is_exact= ;;
    *) is_exact= ;;
  esac
  case "$targets " in *" $target "*) ;; *) targets="$targets $target" ;; esac
}

toolchain=
case $1 in +*) toolchain=$1 && shift ;; esac
case $1 in
  # A control's files are not as a linter wants them, and it would stop the command before any test ran.
  fmt | clippy) [ -z "$DROVER_CONTROL" ] || exit 0 ;;
  test | t)
    shift
    here=$(pwd -P) chooses_targets= is_for_cargo=1
    for argument; do
      shift
      case $is_for_cargo$argument in
        1--no-fail-fast) continue ;;
        1-q | 1--quiet) note "Cargo was made verbose" && continue ;;
        1--) is_for_cargo= ;;
        1--lib | 1--bin* | 1--test* | 1--example* | 1--bench* | 1--doc | 1--all-targets) chooses_targets=1 ;;
        1-p* | 1--package* | 1--manifest-path* | 1--exclude*) is_exact= ;;
      esac
      set -- "$@" "$argument"
    done
    [ -n "$chooses_targets" ] || each_only add_target
    # A manifest can name its targets as it likes. Leaving out documentation is then all that is safe.
    if grep -Eqs '^(\[\[test\]\]|autotests|default-members|test *= *false)' Cargo.toml; then is_exact=; fi
    [ -z "$targets" ] || [ -n "$is_exact" ] || targets=--tests
    set -- test --no-fail-fast $targets "$@"
    unset DROVER_REPORTS DROVER_ONLY DROVER_CONTROL
    ;;
esac
set -- $toolchain "$@"
