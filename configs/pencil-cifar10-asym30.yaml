extends: pencil-cifar10
noise.kind: cifar10
optim.lr: 0.06
pencil: {beta: 0.4, label_lr: 600}
