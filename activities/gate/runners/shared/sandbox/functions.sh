# For the hooks that are shell scripts.

# Tells the runner's `read` and `quiet` something about how it ran.
note() {
  printf '{"note": "%s"}\n' "$1" >> "$drover_folder/notes.json"
}

# Calls the function $1 with each file that the run is narrowed to, as an absolute path.
each_only() {
  while IFS= read -r drover_path; do
    [ -z "$drover_path" ] || "$1" "$DROVER_ROOT/$drover_path"
  done << END
$DROVER_ONLY
END
}
