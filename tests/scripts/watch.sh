#!/usr/bin/env bash
# The shell way to watch: what pi-watch replaces. POLL is the pause between two looks.
state=${PI_LOOP_ROOT:-/tmp}/$1
rm -f "$state/PING"
while [[ ! -f $state/PING ]] && tmux has-session -t "=$1" 2>/dev/null; do
  sleep "${POLL:-1}"
done
if [[ -f $state/PING ]]; then cat "$state/summary.md"; else echo "ended without a ping"; fi
