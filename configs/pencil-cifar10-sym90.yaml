extends: pencil-cifar10
noise.rate: 0.9
optim.lr: 0.12
pencil: {beta: 0.4, label_lr: 1200}
