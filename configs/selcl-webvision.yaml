# For the first 50 classes: distlnl pack WEBVISION DATASET --subset mini
extends: selcl-cifar10
epochs: 180
batch_size: 64
model: {name: resnet18, pretrained: false}
data: {image_size: 224, augment: crop}
noise.rate: 0
selcl:
  {alpha: 0.4, beta: 0, proportions: [5, 125, 50], lr_drops: [0.6154, 0.8077], bootstrap_from: 0.4,
   min_area: 0.2}
