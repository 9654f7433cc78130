#!/usr/bin/env bash
# Usage: run.sh [BUDGET] [OUTPUT_DIR] [DATA]
# Runs the shell blocks of docs/walkthrough.md, which is the only copy of the commands.
set -euo pipefail
output_directory=${2:-outputs/walkthrough}
[[ $output_directory == /* ]] || output_directory=$PWD/$output_directory
cd "$(dirname "$0")/../.."
commands=$(awk '/^```/ { is_shell = ($0 == "```sh"); next } is_shell' docs/walkthrough.md)
bash -euo pipefail -c "$commands" walkthrough "${1:-smoke}" "$output_directory" "${3:-demo}"
