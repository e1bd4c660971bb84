# Sel-CL+ on CIFAR-10 with 20% symmetric noise (Li et al., 2022).
extends: cifar
method: selcl
model.name: preact18
data.holdout: 0.02
noise.rate: 0.2
optim.lr: 0.1
knn.k: 250
selcl:
  {warmup: unsupervised, lr_drops: [0.5, 0.8], finetune_lr: 0.001, momentum: 0.999, queue: 20000,
   min_area: 0.08}
