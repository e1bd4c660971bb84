# The published rate is 0.35, at which a published rerun diverges.
extends: pencil-cifar10
model.name: cifar_resnet34
noise.rate: 0.4
optim.lr: 0.035
pencil: {beta: 0.4, label_lr: 10000}
