title: "Guided noise, Table 7: distortions"
metrics: [auc]
data:
  Columbia: [columbia]
rows:
  model=guided_noise:
    name: Guided noise
    figures: {Columbia: {clean: [0.938], resize 0.78: [0.935], resize 0.25: [0.878], blur 3: [0.871], blur 15: [0.859], noise_std 3: [0.889], noise_std 15: [0.871], jpeg 100: [0.923], jpeg 50: [0.896]}}
rivals:
  MVSS: {Columbia: {clean: [0.809], resize 0.78: [0.628], resize 0.25: [0.501], blur 3: [0.696], blur 15: [0.526], noise_std 3: [0.581], noise_std 15: [0.56], jpeg 100: [0.565], jpeg 50: [0.548]}}
  SPAN: {Columbia: {clean: [0.936], resize 0.78: [0.855], resize 0.25: [0.784], blur 3: [0.789], blur 15: [0.667], noise_std 3: [0.751], noise_std 15: [0.601], jpeg 100: [0.821], jpeg 50: [0.731]}}
  PSCC: {Columbia: {clean: [0.982], resize 0.78: [0.934], resize 0.25: [0.69], blur 3: [0.842], blur 15: [0.732], noise_std 3: [0.826], noise_std 15: [0.744], jpeg 100: [0.978], jpeg 50: [0.891]}}
  HiFi: {Columbia: {clean: [0.984], resize 0.78: [0.914], resize 0.25: [0.798], blur 3: [0.845], blur 15: [0.786], noise_std 3: [0.882], noise_std 15: [0.829], jpeg 100: [0.962], jpeg 50: [0.894]}}
