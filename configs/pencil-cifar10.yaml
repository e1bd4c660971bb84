# PENCIL on CIFAR-10 with 30% symmetric noise (Yi and Wu, 2019).
extends: cifar
method: pencil
noise.rate: 0.3
optim.lr: 0.03
pencil: {alpha: 0.1, beta: 0.8, label_lr: 300, finetune_lr: 0.2, short_warmup: false}
