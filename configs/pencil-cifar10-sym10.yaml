extends: pencil-cifar10
noise.rate: 0.1
optim.lr: 0.02
pencil.label_lr: 200
