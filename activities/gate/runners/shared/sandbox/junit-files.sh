# Clears or prints JUnit files, with a NUL after each. The arguments are `clear` or `print`, and then either `folders`
# and the ends of the paths of a build tool's folders, or `report` and a file, a folder or a glob.
action=$1 kind=$2
shift 2

# Under `src` such folders are some test's fixtures.
search() {
  find . \( -name .git -o -name node_modules -o -name src \) -prune -o -path "$1" -prune -print0
}

places() {
  if [ "$kind" = folders ]; then
    for ending; do search "*/$ending"; done
  elif [ -e "$1" ] || [ -L "$1" ]; then
    printf '%s\0' "$1"
  else
    case $1 in
      *'**'*) search "$(printf %s "$1" | sed 's|\*\*/|*|g')" ;;
      *) (IFS= && printf '%s\0' $1) ;;
    esac
  fi
}

# A folder or a glob may hold other XML, such as pom.xml.
reports_in() {
  [ "$kind" = folders ] && name='TEST-*.xml' || name='*.xml'
  find -H "$1" -type f \( -name "$name" -o -path "$1" \) -exec grep -l --null '<testsuite' {} + | sort -z
}

places "$@" | sort -z | while IFS= read -r -d '' place; do
  if [ "$action" = print ]; then
    if [ "$place" = "$1" ] && [ -f "$place" ]; then printf '%s\0' "$place"; else reports_in "$place"; fi |
      while IFS= read -r -d '' file; do cat "$file" && printf '\0'; done
  elif [ "$kind" = folders ] || { [ "$place" = "$1" ] && [ ! -d "$place" ]; }; then
    [ ! -d "$place" ] || chmod -R u+rwx "$place"
    rm -rf "$place"
  else
    chmod -R u+w "$place"
    reports_in "$place" | xargs -0 rm -f
  fi
done
