#!/usr/bin/env bash
# The shell way to ping: what pi-notify replaces.
state=${PI_LOOP_ROOT:-/tmp}/$1
echo "$(date +%T) $2" >>"$state/ping.log"
touch "$state/PING"
