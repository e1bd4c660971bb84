extends: pencil-cifar10
noise.rate: 0.7
optim.lr: 0.08
pencil.label_lr: 800
