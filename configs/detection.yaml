# The objects in each photo. It needs the extra `torch`, and downloads 170 MB once. Run `make examples` first.
input: data/photos/
model: hf://facebook/detr-resnet-50      # or google/vit-base-patch16-224 for a label, facebook/dinov2-small for an embedding
output: output/detection
