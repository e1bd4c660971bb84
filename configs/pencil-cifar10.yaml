# PENCIL on CIFAR-10 with 30% symmetric noise (Yi and Wu, 2019).
method: pencil
epochs: 320
batch_size: 128
model: {name: preact32}
data: {image_size: 32, augment: shift, holdout: 0.1}
noise: {kind: symmetric, rate: 0.3}
optim: {name: sgd, lr: 0.03}
pencil: {alpha: 0.1, beta: 0.8, label_lr: 300, finetune_lr: 0.2, short_warmup: false}
