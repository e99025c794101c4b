#!/bin/sh
# VNN-COMP: install_tool.sh v1
# Installs this checkout into .venv beside it. PYTHON names another interpreter than that of .python-version.
set -eu
if [ "${1:-v1}" != v1 ]; then
    echo "usage: install_tool.sh v1" >&2
    exit 2
fi
cd "$(dirname "$(readlink -f "$0")")"
"${PYTHON:-python$(cat .python-version)}" -m venv .venv
.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable .
# Without bytecode, start-up takes twice as long. pip compiles the dependencies, but not a checkout.
.venv/bin/python -m compileall -q boxrl
