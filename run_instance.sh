#!/bin/sh
# VNN-COMP: run_instance.sh v1 CATEGORY ONNX VNNLIB RESULT_FILE TIMEOUT
# The clock is already running, so the usual path starts no process but Python.
script=$0
[ -L "$script" ] && script=$(readlink -f "$script")
case $script in */*) here=${script%/*} ;; *) here=. ;; esac

# Fewer page faults: glibc takes memory in huge pages, and keeps what is freed for the next batch.
export MALLOC_TOP_PAD_=16777216 MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=268435456
export GLIBC_TUNABLES="${GLIBC_TUNABLES:-glibc.malloc.hugetlb=1}"

if [ -x "$here/.venv/bin/python" ]; then
    exec "$here/.venv/bin/python" -P -c 'from boxrl.cli.main import run; run()' run-instance "$@"
fi
if ! command -v boxrl >/dev/null; then
    echo "boxrl is not installed: run $here/install_tool.sh v1" >&2
    exit 2
fi
exec boxrl run-instance "$@"
