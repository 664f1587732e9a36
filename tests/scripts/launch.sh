#!/usr/bin/env bash
# The shell way to launch: what pi-launch replaces. The tests mix these scripts with the binaries, and the
# benchmark measures against them. WORKER stands in for pi.
set -eu
session=$1 repo=${3:-$PWD}
state=${PI_LOOP_ROOT:-/tmp}/$session
key=${PI_KEY_ENV:-$HOME/.myserver/deepseek.env}
mkdir -p "$state"
{
  cat "$2"
  echo "When done, write $state/summary.md and run: pi-notify.sh $session MESSAGE. Never commit or deploy."
} >"$state/brief.md"
tmux kill-session -t "=$session" 2>/dev/null || true
tmux new-session -d -s "$session" -x 220 -y 50 \
  "cd '$repo'; set -a; [ -f '$key' ] && . '$key'; set +a; exec ${WORKER:-pi} 'Read @$state/brief.md and do it.'"
