# Joint Optimization on CIFAR-10 with 70% symmetric noise (Tanaka et al., 2018).
extends: cifar
method: joint
noise.rate: 0.7
optim.lr: 0.08
joint: {alpha: 1.2, beta: 0.8, prior: uniform, retrain_lr: 0.2, short_warmup: false}
