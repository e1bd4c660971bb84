extends: resnet50
method: joint
epochs: 20
batch_size: 32
optim: {lr: 0.0008, weight_decay: 0.001}
joint: {alpha: 2.4, beta: 0.8, proportions: [1, 9, 10], retrain_lr: 0.0005, retrain_drops: [0.5]}
