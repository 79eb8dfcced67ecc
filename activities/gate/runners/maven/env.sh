# The sandbox's ~/.mavenrc gives Maven these arguments. Modules that need the one that failed are still left out.
case $drover_command in
  *" -fn"* | *--fail-never*) ;;
  *) export DROVER_MAVEN_ARGS="$DROVER_MAVEN_ARGS --fail-at-end" ;;
esac

drover_classes=
drover_add_class() {
  drover_name=${1##*/}
  # The star is for nested classes.
  case $drover_name in *" "*) ;; *.java | *.kt) drover_classes="$drover_classes,${drover_name%.*}*" ;; esac
}
each_only drover_add_class
if [ -n "$drover_classes" ]; then
  export MAVEN_OPTS="$MAVEN_OPTS -Dtest=${drover_classes#,} -DfailIfNoTests=false -Dsurefire.failIfNoSpecifiedTests=false"
fi

# A control's files are not as a linter wants them, and it would stop the build before any test ran.
if [ -n "$DROVER_CONTROL" ]; then
  for drover_linter in checkstyle pmd cpd spotbugs spotless.check spring-javaformat fmt formatter impsort ktlint; do
    export MAVEN_OPTS="$MAVEN_OPTS -D$drover_linter.skip=true"
  done
fi
