extends: pencil-cifar10
noise.rate: 0.5
optim.lr: 0.04
pencil.label_lr: 400
