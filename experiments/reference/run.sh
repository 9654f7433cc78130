#!/usr/bin/env bash
# Usage: run.sh [cpu|smoke] [OUTPUT_DIR]
# Trains, packages, calibrates and scores `aismsnet`. It writes only to OUTPUT_DIR, and resumes if
# started again. $FORGELOC_DATA must contain casia1/ and photos/ (with object masks).
set -euo pipefail
budget=${1:-cpu}
output_directory=${2:-outputs/reference_$budget}
experiments=$(cd "$(dirname "$0")/.." && pwd)
casia_root=${FORGELOC_DATA:?must name the directory of the datasets}/casia1
model=$output_directory/models/aismsnet.onnx
casia=(data=casia1 "data.split_file='$experiments/casia1_reference/split.csv'")
case $budget in
  cpu) schedule=(fit.{epochs=1,steps_per_epoch=600}) ;;
  smoke) schedule=() ;;
  *) echo "the budget must be cpu or smoke, got '$budget'" >&2 && exit 2 ;;
esac

python -m forgeloc.train "${casia[@]}" model=aismsnet_dense "budget=$budget" test=false compile=false \
  fit.{authentic=false,minutes=null} ${schedule[@]+"${schedule[@]}"} \
  +data@mix.synthetic=synthetic mix.synthetic.weight=0.4 "hydra.run.dir='$output_directory/dense'"
python "$experiments/scout/package_model.py" "$output_directory/dense" "$model"
python "$experiments/reference/calibrate_aismsnet.py" "$model" "$casia_root" \
  "$output_directory/verdict_counts.csv"
python -m forgeloc.evaluate "checkpoint='$model'" "${casia[@]}" authentic=false \
  "hydra.run.dir='$output_directory/casia1'"
