#!/bin/sh
exec pi-launch "$@"
