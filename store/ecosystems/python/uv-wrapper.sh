#!/bin/sh
# An isolated environment has nothing until it is synced. And uv copies from its cache through a link to a file, but not
# through one to a folder, so the folders are opened when it first installs: most runs never need those many links.
case " $* " in *" --isolated "*) unset UV_NO_SYNC ;; esac
case "$UV_NO_SYNC $*" in *" --with"*) ;; "1 run "*) exec "$DROVER_UV" "$@" ;; esac
for link in "$UV_CACHE_DIR"/archive-v*/*; do
  [ -L "$link" ] && folder=$(readlink "$link") && rm "$link" && cp -Rs "$folder" "$link"
done
exec "$DROVER_UV" "$@"
