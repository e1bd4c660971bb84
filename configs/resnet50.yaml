# Fine-tuning an ImageNet ResNet-50 as the papers do. Other presets extend it.
model: {name: resnet50.tv_in1k, frozen: false}
data: {image_size: 224, augment: crop, min_area: 0.7}
optim: {name: sgd}
