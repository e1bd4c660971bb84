extends: joint-cifar10
noise: {kind: cifar10, rate: 0.4}
optim.lr: 0.03
joint: {alpha: 0.8, beta: 0.4}
