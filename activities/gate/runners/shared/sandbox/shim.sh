# The program gets the user's own PATH, so one that a test starts runs as it was asked to.
case $PATH in
  *"$drover_folder/bin:"*) PATH=${PATH%%"$drover_folder/bin:"*}${PATH#*"$drover_folder/bin:"} ;;
  *"$drover_folder/bin") PATH=${PATH%":$drover_folder/bin"} ;;
esac
if [ -n "$DROVER_REPORTS" ]; then
  . "$drover_folder/functions.sh"
  . "$drover_folder/$drover_program.shim.sh"
fi
exec "$drover_program" "$@"
