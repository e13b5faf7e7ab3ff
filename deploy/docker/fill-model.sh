#!/bin/sh
# The exporter image's command: leaves a live version in $CROSSRANK_MODEL, training one if needed.
#
# TRAIN_FROM  a folder with config.toml and a log. Without it, the log is synthetic.
# OWN_MODEL   set if the folder is the user's, which a synthetic model must never be put in.
set -eu

fail() {
  echo "crossrank: $*" >&2
  exit 1
}

need() {
  test "$1" "$2" || fail "user $(id -u) cannot $3 $2; set CROSSRANK_USER to its owner's uid:gid"
}

model=$CROSSRANK_MODEL
data=${TRAIN_FROM:-}

need -r "$model" read
if [ -e "$model/CURRENT" ]; then
  need -r "$model/CURRENT" read
  echo "Keeping the live version, $(cat "$model/CURRENT")" >&2
elif [ -n "$data" ]; then
  need -r "$data" read
  [ -e "$data/config.toml" ] ||
    fail "the CROSSRANK_DATA folder has no config.toml; \`crossrank init\` prints one"
  set --
  for file in "$data"/*; do
    need -r "$file" read
    case ${file##*/} in
      *.toml | _*) ;; # such as Spark's _SUCCESS
      *) set -- "$@" "$file" ;;
    esac
  done
  [ $# -gt 0 ] || fail "the CROSSRANK_DATA folder has no log beside config.toml"
  need -w "$model" "write to"
  exec crossrank train "$@" --config "$data/config.toml" --out "$model"
elif [ -n "${OWN_MODEL:-}" ]; then
  fail "the CROSSRANK_MODEL folder has no live version; check the path, or set CROSSRANK_DATA too"
else
  need -w "$model" "write to"
  exec crossrank demo --no-serve --out "$model"
fi
