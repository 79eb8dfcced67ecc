# Has `bun test` name every test and run on after a failure, and narrows it unless it has filters of its own.
if [ "$1" = test ]; then
  has_filter=
  shift
  for argument; do
    shift
    case $argument in
      --dots | --only-failures | --reporter=dots) note "Bun was made verbose" ;;
      --bail | --bail=*) ;;
      -*) set -- "$@" "$argument" ;;
      *) has_filter=1 && set -- "$@" "$argument" ;;
    esac
  done
  if [ -z "$has_filter" ]; then
    names=
    add_name() { names="$names${1##*/}/"; }
    each_only add_name
    while [ -n "$names" ]; do
      set -- "$@" "${names%%/*}"
      names=${names#*/}
    done
  fi
  set -- test "$@"
  unset DROVER_REPORTS DROVER_ONLY DROVER_CONTROL
fi
