#!/bin/sh
# Stands in for git-crypt's filter, without its key: `clean` or `smudge`, and maybe --key-name=NAME.
# It looks its input up by hash in the table that crypt.ts wrote at the import.
set -eu
table="$(dirname "$0")/${2:-default}"
input=$(mktemp)
trap 'rm -f "$input"' EXIT
cat >"$input"

hash() { { sha256sum 2>/dev/null || shasum -a 256; } | cut -c1-64; }
id=$(hash <"$input")
if [ -f "$table/$1/$id" ]; then
  cat "$table/$1/$id"
elif [ "$1" = clean ]; then
  # New content stays out of the history, which could be pushed from a checkout. Git gets a reference to it.
  reference() { printf '\000GITCRYPT\000%s' "$id"; }
  mkdir -p "$table/smudge"
  cp "$input" "$table/smudge/$(reference | hash)"
  reference
elif [ "$(head -c 10 "$input" | tr '\000' _)" = _GITCRYPT_ ]; then
  echo "git-crypt: this version of the file cannot be decrypted here, since the run does not have the key" >&2
  exit 1
else
  cat "$input"
fi
