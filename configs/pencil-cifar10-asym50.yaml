extends: pencil-cifar10-asym40
noise.rate: 0.5
pencil.label_lr: 4000
