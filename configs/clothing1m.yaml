# PENCIL on Clothing1M.
extends: resnet50
method: pencil
epochs: 25
batch_size: 32
data.sampling: balanced_once
optim: {lr: 0.0016, weight_decay: 0.001}
pencil:
  {alpha: 0.08, beta: 0.8, label_lr: [3000, 500], reference_batch: 32, proportions: [5, 10, 10],
   learn_lr: 0.0008, finetune_lr: 0.0005, finetune_drops: [0.5], short_warmup: false}
