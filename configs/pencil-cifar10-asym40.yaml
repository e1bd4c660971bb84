extends: pencil-cifar10
noise: {kind: cifar10, rate: 0.4}
pencil: {alpha: 0, beta: 0.4, label_lr: 3000, label_lr_decays: true}
