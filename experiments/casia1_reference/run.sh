#!/usr/bin/env bash
# Trains and scores the models of docs/benchmarks.md. Each result file here is named after its run
# directory; the script itself writes only under outputs/.
#   run.sh        requires casia1/, coverage/ and photos/ (with object masks) in $FORGELOC_DATA
#   run.sh smoke  runs the same commands for two steps each, on a few generated images
set -euo pipefail
budget=${1:-cpu}
case $budget in
  cpu)
    output_directory=outputs/casia1_reference
    split_file=$(dirname "$0")/split.csv
    casia=(data=casia1) coverage=(data=coverage) photos=() limits=()
    ;;
  smoke)
    output_directory=outputs/casia1_reference_smoke
    split_file=$output_directory/split.csv
    casia=(data=manifest "data.root=$output_directory/data")
    coverage=("${casia[@]}" "data.split_file=$split_file")
    photos=("mix.synthetic.root=$output_directory/photos" mix.synthetic.size=64)
    limits=(fit.epochs=1 fit.steps_per_epoch=2 fit.batch_size=2 fit.crop=32 workers=0)
    if [[ ! -f $split_file ]]; then
      mkdir -p "$output_directory/photos"
      python -c '
import sys, cv2, numpy as np
for index, noise in enumerate(np.random.default_rng(0).integers(256, size=(60, 16, 16, 3), dtype=np.uint8)):
    cv2.imwrite(f"{sys.argv[1]}/{index}.png", cv2.resize(noise, (128, 128)))' "$output_directory/photos"
      forgeloc data synth "$output_directory/photos" --out "$output_directory/data" --count 60 --size 64 --originals
      forgeloc data split manifest "$output_directory/data" --out "$split_file"
    fi
    ;;
  *)
    echo "usage: $0 [cpu|smoke], got $budget" >&2
    exit 2
    ;;
esac
dataset=("${casia[@]}" "data.split_file=$split_file")
# Of two values for one key the later applies, so the limits come last.
train_model() {
  python -m forgeloc.train "${dataset[@]}" "budget=$budget" fit.authentic=false test=false "${@:2}" "${limits[@]}" \
    "hydra.run.dir=$output_directory/$1"
}
evaluate_model() { python -m forgeloc.evaluate "${@:2}" "hydra.run.dir=$output_directory/$1"; }

# Single-image detectors, on splices.
splices=('data.kinds=[splice]')
synthetic=(+data@mix.synthetic=synthetic "${photos[@]}" mix.synthetic.kinds.{copy-move=0,removal=0,authentic=0.04})
train_model vit_lora model=vit_lora "${splices[@]}" "${synthetic[@]}" mix.synthetic.weight=2 augment=flips

# The stored guided_noise results used a different initialization and noise scale, so these two
# commands do not reproduce them.
guided=(model=guided_noise "${splices[@]}" "${synthetic[@]}" loss=dice augment=flips fit.crop=160 fit.crop_step=16)
train_model guided_start "${guided[@]}" fit.steps_per_epoch=210 fit.minutes=118 +trainer.max_steps=210 \
  optimizer.lr=1e-3 '+optimizer.betas=[0.9,0.99]'
train_model guided_noise "${guided[@]}" "init=$output_directory/guided_start" seed=1 mix.synthetic.weight=0.4 \
  fit.epochs=4 fit.steps_per_epoch=170 fit.minutes=86 +trainer.max_steps=510 \
  model.anneal_epochs=1 schedule.warmup=0.02 optimizer.{_target_=pytorch_optimizer.SOAP,lr=1.2e-3} \
  +optimizer.{'betas=[0.9,0.98]',precondition_frequency=20,max_precondition_dim=256}

amseanet=(model=amseanet "${splices[@]}" augment=flips)
train_model amseanet_start "${amseanet[@]}" fit.steps_per_epoch=270
# Small crops overrepresent forged pixels; a final stage on large crops corrects the class prior.
train_model amseanet "${amseanet[@]}" "init=$output_directory/amseanet_start" seed=1 \
  fit.epochs=2 fit.steps_per_epoch=100 fit.batch_size=3 fit.crop=256 optimizer.lr=2e-3 schedule.warmup=0.08

for name in scout vit_lora guided_noise amseanet noi cfa; do
  checkpoint=$name
  [[ -d $output_directory/$name ]] && checkpoint=$output_directory/$name
  evaluate_model "blind/$name" "checkpoint=$checkpoint" "${dataset[@]}" "${splices[@]}" attack=guided_noise authentic=false
done
evaluate_model vit_lora_clean "checkpoint=$output_directory/vit_lora"
for name in noi cfa; do
  evaluate_model "${name}_clean" "checkpoint=$name" "${dataset[@]}" "${splices[@]}"
done
forgeloc table "$output_directory/blind"
forgeloc table "$output_directory/blind" --by-size

# AMSEANet's Table 3, without the authentic images, which pixel metrics do not use.
grep -v '^Au/' "$split_file" > "$output_directory/forgeries.csv"
python -m forgeloc.train -m experiment=amseanet_table3 "${casia[@]}" "data.split_file=$output_directory/forgeries.csv" \
  "${splices[@]}" "budget=$budget" augment=flips fit.epochs=1 fit.steps_per_epoch=240 fit.crop=96 \
  schedule.warmup=0.05 "${limits[@]}" "hydra.sweep.dir=$output_directory/amseanet_table3"

# Reference-based detectors, on all forgeries.
train_model aismsnet_dense model=aismsnet_dense fit.epochs=3 +data@mix.synthetic=synthetic "${photos[@]}" mix.synthetic.weight=0.4
train_model aismsnet model=aismsnet fit.steps_per_epoch=400
train_model as_published model=aismsnet fit.steps_per_epoch=400 ablation=as_published
train_model siamese_only model=aismsnet fit.steps_per_epoch=400 ablation=siamese_only
train_model refinement_only model=aismsnet ablation=refinement_only
for name in aismsnet_dense aismsnet as_published siamese_only refinement_only pixel_diff; do
  checkpoint=$output_directory/$name authentic=false
  [[ $name == pixel_diff ]] && checkpoint=$name
  [[ $name == aismsnet* ]] && authentic=true
  evaluate_model "${name}_casia1" "checkpoint=$checkpoint" "${dataset[@]}" attack=reference "authentic=$authentic"
  evaluate_model "${name}_coverage" "checkpoint=$checkpoint" "${coverage[@]}" attack=reference
done
