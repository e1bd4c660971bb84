extends: resnet50
method: pencil
epochs: 160
batch_size: 16
optim.lr: 0.002
pencil:
  {alpha: 0, beta: 0.8, label_lr: 3000, reference_batch: 16, proportions: [35, 65, 60],
   finetune_lr: 0.001, short_warmup: false}
