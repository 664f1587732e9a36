#!/bin/sh
exec pi-notify "$@"
