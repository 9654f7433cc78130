#!/usr/bin/env bash
# Usage: run.sh [paper|cpu|smoke] [OUTPUT_DIR]
# Trains the streams of the detector, then packages, calibrates, fuses and scores them. It writes only
# to OUTPUT_DIR, and resumes if started again. docs/recipe.md lists what $FORGELOC_DATA must contain.
set -euo pipefail
budget=${1:-paper}
output_directory=${2:-outputs/detector_$budget}
experiments=$(cd "$(dirname "$0")/.." && pwd)
validation=${FORGELOC_DATA:?must name the directory of the datasets}/validation
models=$output_directory/models
casia=(data=casia1 "data.split_file='$experiments/casia1_reference/split.csv'")
test_sets=(coverage imd2020 columbia)
semantic_streams=(small large)
if [[ $budget == cpu ]]; then semantic_streams=(small); fi

# As `tests`, these datasets are excluded from training. The validation sets include parts of
# CocoGlide, VOC and the camera photos.
held_out=(+data@tests.validation=folder "tests.validation.root='$validation'")
for name in "${test_sets[@]}"; do held_out+=("+data@tests.$name=$name"); done

train_stream() {
  python -m forgeloc.train experiment=detector "stream=$1" "budget=$budget" "${casia[@]}" \
    "${held_out[@]}" test=false "hydra.sweep.dir='$output_directory/$1'" hydra.sweep.subdir=run
  python "$experiments/$2" "$output_directory/$1/run/checkpoints/last.ckpt" "$models/$1.onnx" "${@:3}"
}

evaluate_model() {
  python -m forgeloc.evaluate "checkpoint='$models/$1'" "${@:3}" \
    "hydra.run.dir='$output_directory/scores/${1%.*}/$2'"
}

train_stream scout scout/package_model.py
python "$experiments/detector/calibrate_scout.py" "$models/scout.onnx" "$validation" "$models/scout.csv"
model_files=(scout.onnx)
for stream in "${semantic_streams[@]}"; do
  train_stream "$stream" detector/package_semantic.py "$FORGELOC_DATA/camera"
  python "$experiments/detector/fit_combiner.py" "$models/scout.onnx" "$models/$stream.onnx" \
    "$validation" "$models/fusion_$stream.json"
  model_files+=("fusion_$stream.json")
done

for model_file in "${model_files[@]}"; do
  evaluate_model "$model_file" casia1 "${casia[@]}" "${held_out[@]:2}"
  evaluate_model "$model_file" casia1_resaved "${casia[@]}" attack=crop attack.crop_jpeg=75
done
