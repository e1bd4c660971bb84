# Generalised cross-entropy on CIFAR-10 with 40% uniform noise (Zhang and Sabuncu, 2018).
extends: cifar
method: gce
epochs: 120
model.name: cifar_resnet34
noise: {kind: exclusive, rate: 0.4}
optim.lr: 0.01
gce: {q: 0.7, lr_drops: [0.3333, 0.6667]}
