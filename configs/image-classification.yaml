# Name the three likeliest digits for each scan in a folder. Run `make examples` first.
input: data/scans             # a folder of images reads as the columns `path` and `image`
model:
  path: data/scans.onnx
  image:
    column: image
    resize: 8
    crop: 8
    # An ImageNet model usually takes these, or `preprocessor: preprocessor_config.json`:
    # {resize: 256, crop: 224, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
  outputs:
    top: {tensor: logits, apply: [softmax, {top_k: 3}], labels: data/digit_names.txt}
output: output/image-classification
