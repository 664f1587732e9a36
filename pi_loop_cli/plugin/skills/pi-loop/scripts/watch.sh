#!/bin/sh
exec pi-watch "$@"
