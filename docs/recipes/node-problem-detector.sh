#!/bin/sh
# Runs topo as a custom plugin of node-problem-detector, for which 0 is no problem, 1 is a problem
# and 2 is unknown. Arguments are passed on to `topo check`.

line=$(topo check --no-live --format line --init-deadline 20 --deadline 5 "$@")
status=$?
printf '%s\n' "$line"
case $status,$line in
  # A node without a GPU has no problem, unless --expect gpus=N says that it should have some.
  0,* | 3,"topo: not-checked"*) exit 0 ;;
  # Without the live test, 3 is a driver that does not start.
  1,* | 3,*) exit 1 ;;
  *) exit 2 ;;
esac
